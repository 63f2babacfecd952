// Groups the events into the timeline's entries, and searches them.

const ORIGINS = new Map([
  ['unexplained', 'Processes that no call explains'],
  ['harness', 'The harness’s own work'],
  ['hook', 'Hooks that the harness ran'],
  ['server', 'Servers, while they served no call'],
  ['infrastructure', 'Processes with no harness above them'],
  ['pending', 'Processes whose origin is not known'],
]);

/** Harnesses log times to the millisecond, in microseconds. */
const LOG_PRECISION = 1000;

/** The fields that have a place of their own on the page. */
const PLACED = new Map([['call', ['input']], ['exec', ['ppid', 'cwd', 'uid']]]);

/**
 * Any JSON as a phrase.
 * @param {unknown} value
 * @returns {string}
 */
function inWords(value) {
  if (Array.isArray(value)) return value.map(inWords).join(', ');
  return typeof value === 'object' && value ? `(${Object.entries(value).map(noteOf).join('; ')})` : String(value);
}

/** @param {[string, unknown]} field */
function noteOf([name, value]) {
  return value === true ? spaced(name) : `${spaced(name)}: ${inWords(value)}`;
}

/**
 * Each of a record's other fields, in words.
 * @param {string} kind
 * @param {Fields} fields
 */
function notesOf(kind, fields) {
  return Object.entries(fields).filter(([name]) => !PLACED.get(kind)?.includes(name)).map(noteOf);
}

/**
 * What the events of one entry have in common. Null for one that concerns the whole sandbox.
 * @param {Cause} cause
 */
function keyOf({ session, call, candidates, origin }) {
  if (call) return JSON.stringify([session, 'call', call.id]);
  if (candidates.length > 0) return JSON.stringify([session, 'tie', candidates]);
  return origin ? JSON.stringify([session, 'origin', origin]) : null;
}

/**
 * @param {Action} action The entry's first event.
 * @returns {Entry}
 */
function newEntry({ actor, time, shape, text }) {
  const { call, candidates, origin } = actor;
  const [label, title] = call ? [call.tool, `call ${call.id}`]
    : candidates.length > 0 ? ['ambiguous', `One of the calls ${candidates.join(', ')}`]
    : origin ? [origin, ORIGINS.get(origin) ?? 'Outside any call']
    : [shape.kind === 'loss' ? 'hole' : spaced(shape.kind), text];
  const uncalled = call || candidates.length > 0 ? 0 : 1;
  const tally = { alerts: 0, denied: 0, failed: 0, changes: 0, hosts: 0, uncalled };
  return { cause: actor, anchor: '', elsewhere: 0, isLate: false, time, label, title, actions: [], alerts: [], wasDenied: false, oddKinds: new Set(), tally };
}

/**
 * @param {Entry} entry
 * @param {Action} action
 */
function addAction(entry, action) {
  const { kind, sort, tone } = action.shape;
  entry.time = Math.min(entry.time, action.time);
  if (kind === 'call') {
    entry.asked ??= action;
    entry.title = entry.asked.text || entry.title;
  } else if (kind === 'result') {
    entry.result = action;
    entry.tally.failed = tone === 'failed' ? 1 : 0;
  } else {
    entry.actions.push(action);
  }
  if (tone === 'denied' || tone === 'would-deny') entry.tally.denied += 1;
  if (tone === 'denied') entry.wasDenied = true;
  if (sort === 'others' && keyOf(action.actor)) entry.oddKinds.add(spaced(kind));
  if (tone === 'quiet' || action.actor.plumbing) return;
  if (sort === 'hosts') entry.tally.hosts += 1;
}

/**
 * Dates a call by its own record, and marks what it did after its result.
 * @param {Entry} entry
 */
function settle(entry) {
  const { asked, result } = entry;
  entry.time = asked?.time ?? entry.time;
  for (const action of result ? entry.actions : []) {
    const { sort, kind, tone } = action.shape;
    const isAct = kind === 'exec' || sort === 'changes' || sort === 'hosts';
    if (!result || !isAct || tone === 'quiet' || action.time <= result.time + LOG_PRECISION) continue;
    action.fields = { ...action.fields, after_the_call_ended: true };
    entry.isLate = true;
  }
}

/**
 * @param {Data} data
 * @returns {Model}
 */
function buildModel(data) {
  /** @type {Map<string | null, Entry>} */
  const known = new Map();
  /** @type {Entry[]} */
  const entries = [];
  const keys = data.actors.map(keyOf);
  for (const [actor, shape, since, text, count, fields] of data.events) {
    const action = { actor: data.actors[actor], shape: data.shapes[shape], time: data.start + since, text, count, fields };
    let entry = known.get(keys[actor]);
    if (!entry) {
      entry = newEntry(action);
      entries.push(entry);
      if (keys[actor]) known.set(keys[actor], entry);
    }
    addAction(entry, action);
  }
  /** @param {Cause} cause */
  const entryOf = (cause) => known.get(keyOf(cause));
  for (const alert of data.alerts) {
    for (const entry of new Set([alert, ...alert.steps.map((step) => step.actor)].map(entryOf))) {
      if (!entry) continue;
      entry.alerts.push(alert);
      entry.tally.alerts += 1;
    }
  }
  entries.forEach(settle);
  entries.sort((one, other) => one.time - other.time);
  /** @type {Map<string, Entry>} */
  const calls = new Map();
  for (const [place, entry] of entries.entries()) {
    const id = entry.cause.call?.id;
    const isFirst = id !== undefined && !calls.has(id);
    if (isFirst) calls.set(id, entry);
    entry.anchor = String(new URLSearchParams(isFirst ? { call: id } : { entry: String(place) }));
  }
  for (const file of [...data.files.inside, ...data.files.outside]) {
    for (const entry of file.calls.map((id) => calls.get(id)).filter((it) => it !== undefined)) {
      entry.tally.changes += 1;
      if (data.files.project && file.change === 'written') entry.elsewhere += 1;
    }
  }
  return { data, entries, entryOf, callOf: (id) => calls.get(id) };
}

/**
 * A call's arguments, each as a name and a text.
 * @param {Entry} entry
 * @returns {[string, string][]}
 */
function argumentsOf({ asked }) {
  const input = asked?.fields.input ?? {};
  const fields = typeof input === 'object' && !Array.isArray(input) ? Object.entries(input) : [['input', input]];
  return fields.map(([name, value]) => [String(name), typeof value === 'string' ? value : JSON.stringify(value, null, 2)]);
}

/**
 * The first of an event's texts that matches.
 * @param {Action} action
 * @param {RegExp} pattern
 */
function matchIn({ text, shape, actor, fields }, pattern) {
  if (pattern.test(text)) return text;
  actor.name ??= [actor.exe, actor.pid].filter(Boolean).join(' ');
  if (pattern.test(actor.name)) return actor.name;
  return notesOf(shape.kind, fields).find((note) => pattern.test(note));
}

/**
 * The first of an entry's texts that matches.
 * @param {Entry} entry
 * @param {RegExp} pattern
 */
function firstMatch(entry, pattern) {
  const own = [entry.title, entry.label, entry.cause.call?.id ?? '', entry.result?.text ?? '', dated(entry.time), ...argumentsOf(entry).flat()];
  const match = own.find((text) => pattern.test(text));
  if (match) return match;
  const action = entry.actions.find((it) => matchIn(it, pattern));
  if (action) return matchIn(action, pattern);
  return [...entry.oddKinds, ...entry.alerts.flatMap(({ rule, id, severity, summary }) => [rule, id, severity, summary])].find((text) => pattern.test(text));
}

/**
 * Finds a query as the page shows it: with accents composed or not, and an escape for the character that it stands for.
 * @param {string} query
 */
function patternOf(query) {
  const pieces = query.normalize('NFC').match(/\\u\{[0-9a-f]{1,5}\}|\\[nrt]|[^]/gu) ?? [];
  const forms = pieces.map((piece) => {
    const literal = [...new Set([piece, piece.normalize('NFD')])].map((it) => it.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
    // The page's escapes are also those of a regular expression.
    const all = piece.length > 1 && piece.startsWith('\\') ? [...literal, piece] : literal;
    return all.length > 1 ? `(?:${all.join('|')})` : all[0];
  });
  return query ? new RegExp(forms.join(''), 'iu') : undefined;
}
