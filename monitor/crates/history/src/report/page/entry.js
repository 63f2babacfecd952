// An opened entry: what was asked, beside what happened.

/** Reads that nearly every program makes. They are folded away, but a search still finds them. */
const LIBRARY = /^read (\/(usr|lib|lib64|bin|sbin|sys|dev)\/|\/etc\/(ld\.so\.|ssl\/certs\/|locale|nsswitch|localtime)|.*\/(node_modules|site-packages|\.rustup)\/)/;
/** Processes below this depth are shown at it. */
const DEEPEST = 10;
const METHODS = new Map([
  ['id', 'the call’s id'], ['command', 'its command'], ['path', 'the path that it named'], ['window', 'time alone'],
]);

/** Each part's title, and whether it starts folded, in the order shown. */
const PARTS = /** @type {const} */ ({
  denied: ['Denied', false],
  'would-deny': ['Would be denied', false],
  calls: ['Decisions', false],
  others: ['Other events', false],
  processes: ['Processes', false],
  hosts: ['Hosts', false],
  changes: ['Files changed', false],
  reads: ['Files read', false],
  libraries: ['Library and system reads', true],
  plumbing: ['Wrappers and other plumbing', true],
});

/** @param {Deed} deed */
function hasFields({ fields }) {
  return Object.keys(fields).length > 0;
}

/**
 * @param {Deed} deed
 * @returns {string} A key of `PARTS`.
 */
function partOf(deed) {
  const { shape: { sort, tone }, actor, text } = deed;
  if (tone === 'denied' || tone === 'would-deny') return tone;
  if (sort === 'others' || !(sort in PARTS)) return 'others';
  if (sort === 'processes') return actor.plumbing ? 'plumbing' : sort;
  if (actor.plumbing || tone === 'quiet') return 'plumbing';
  return sort === 'reads' && LIBRARY.test(text) && !hasFields(deed) ? 'libraries' : sort;
}

/**
 * Alike events as one, with their count. Those that have more to say come first, so that no page hides them.
 * @param {Deed[]} deeds
 */
function merged(deeds) {
  /** @type {Map<string, Deed>} */
  const alike = new Map();
  for (const deed of deeds) {
    if (deed.shape.kind === 'exit' && deed.shape.tone === 'quiet') continue;
    const key = `${deed.actor.exe}\0${deed.text}\0${notesOf(deed.shape.kind, deed.fields).join()}`;
    const first = alike.get(key);
    if (first) first.count += deed.count;
    else alike.set(key, { ...deed });
  }
  const all = [...alike.values()];
  return [...all.filter(hasFields), ...all.filter((deed) => !hasFields(deed))];
}

/**
 * @param {Deed} deed
 * @param {RegExp} [pattern]
 */
function drawDeed({ shape, text, count, actor, fields }, pattern) {
  const times = count > 1 && shape.kind !== 'loss' && el('span', 'muted', ` ×${NUMBERS.format(count)}`);
  const what = pattern ? excerpt(text, pattern) : quoted('code', text);
  return el('div', `deed ${shape.tone}`, el('span', '', what, times, ...tags(notesOf(shape.kind, fields))), who(actor));
}

/** @typedef {{ deed: Deed, depth: number, changes: string[], end?: string, children: Twig[] }} Twig */

/**
 * The programs that ran, each after its parent.
 * @param {Deed[]} deeds
 */
function processTree(deeds) {
  /** @type {Twig[]} */
  const roots = [];
  /** Failures of processes that ran no program here. @type {Twig[]} */
  const strays = [];
  /** @type {Map<unknown, Twig>} */
  const latest = new Map();
  for (const deed of deeds) {
    const namesake = latest.get(deed.actor.pid);
    const own = namesake?.deed.actor.process === deed.actor.process ? namesake : undefined;
    if (deed.shape.kind === 'exec') {
      const parent = own ?? latest.get(deed.fields.ppid);
      const before = (parent ?? roots[0])?.deed.fields ?? deed.fields;
      const changes = [['cwd', 'in'], ['uid', 'as uid']]
        .filter(([name]) => deed.fields[name] !== before[name]).map(([name, words]) => `${words} ${deed.fields[name]}`);
      // A subshell runs no program, so it has no line for its children to go under.
      if (!parent && deed.fields.ppid !== before.ppid) changes.push(`child of ${deed.fields.ppid}`);
      const twig = { deed, depth: parent ? Math.min(parent.depth + 1, DEEPEST) : 0, changes, children: [] };
      (parent?.children ?? roots).push(twig);
      latest.set(deed.actor.pid, twig);
    } else if (deed.shape.tone !== 'quiet') {
      if (own) own.end = deed.text;
      else strays.push({ deed, depth: 0, changes: [], children: [] });
    }
  }
  const ordered = [];
  const stack = roots.toReversed();
  for (let twig = stack.pop(); twig; twig = stack.pop()) {
    ordered.push(twig);
    for (const child of twig.children.toReversed()) stack.push(child);
  }
  return [...ordered, ...strays];
}

/** @param {Twig} twig */
function drawTwig({ deed, depth, changes, end }) {
  const notes = tags([...changes, ...notesOf(deed.shape.kind, deed.fields)]);
  const what = el('span', depth > 0 ? 'twig' : '', quoted('code', deed.text), ...notes, end && el('span', 'badge warning', end));
  const row = el('div', 'deed', what, who(deed.actor));
  what.style.marginLeft = `${Math.max(0, depth - 1) * 14}px`;
  return row;
}

/**
 * @template Item
 * @param {string} title
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} draw
 */
function drawPart(title, items, draw, isFolded = false) {
  const heading = [title, el('span', 'count', NUMBERS.format(items.length))];
  return items.length > 0 && fold('part', heading, () => paged(items, draw), !isFolded);
}

/**
 * @param {Entry} entry
 * @param {RegExp | undefined} pattern
 */
function drawHappened(entry, pattern) {
  /** @type {Map<string, Deed[]>} */
  const sorted = new Map(Object.keys(PARTS).map((name) => [name, []]));
  for (const deed of entry.deeds) sorted.get(partOf(deed))?.push(deed);
  const parts = Object.entries(PARTS).map(([name, [title, isFolded]]) => {
    const deeds = sorted.get(name) ?? [];
    return name === 'processes'
      ? drawPart(title, processTree(deeds), drawTwig)
      : drawPart(title, merged(deeds), (deed) => drawDeed(deed), isFolded);
  });
  const matches = pattern ? merged(entry.deeds.filter((deed) => matchIn(deed, pattern))) : [];
  return el('div', 'happened',
    el('h3', '', 'What happened'),
    drawPart('Matches', matches, (deed) => drawDeed(deed, pattern)),
    drawPart('Alerts', entry.alerts, (alert) =>
      el('p', 'raised', el('span', `badge ${severityOf(alert)}`, alert.rule), ' ', alert.summary)),
    ...parts,
    !parts.some(Boolean) && el('p', 'muted', 'No process, file or connection was recorded.'));
}

/**
 * @param {Entry} entry
 * @param {Model} model
 * @param {(entry: Entry) => void} reveal
 */
function drawAsked(entry, model, reveal) {
  const { call, candidates, session } = entry.cause;
  const { id, sandbox, sandboxId } = model.data.sessions[session ?? 0];
  const methods = new Set(entry.deeds.flatMap(({ actor }) => (actor.process && actor.call ? [actor.call.method] : [])));
  const first = entry.deeds.find(({ shape, actor }) => shape.kind === 'exec' && !actor.plumbing);
  const folder = first && String(first.fields.cwd);
  /** @param {(session: Session) => string | null} field */
  const varies = (field) => new Set(model.data.sessions.map(field).filter(Boolean)).size > 1;
  const facts = [
    ['Call', call?.id],
    ['Folder', folder],
    ['Began', `${dated(entry.time)} UTC`],
    ['Result', call && (entry.result?.text ?? 'none was recorded')],
    ['Tied by', [...methods].map((method) => METHODS.get(method) ?? method).join(', ')],
    ['Session', varies((it) => it.id) && id],
    ['Sandbox', varies((it) => it.sandboxId) && `${sandbox} (${sandboxId})`],
  ];
  const rivals = candidates.map((rival) => {
    const found = model.entryOf({ session, call: { id: rival, tool: '', method: '' }, candidates: [] });
    return el('p', '', found ? button('link', clip(`${found.label}: ${found.title}`, 80), () => reveal(found)) : rival);
  });
  const absence = call ? 'The record of this call is not in the report.'
    : rivals.length > 0 ? 'These calls fit equally well:'
    : 'No tool call asked for this.';
  return el('div', 'asked',
    el('h3', '', 'What was asked'),
    !entry.asked && el('p', '', absence),
    ...rivals,
    ...tags(notesOf('call', entry.asked?.fields ?? {})),
    ...tags(notesOf('result', entry.result?.fields ?? {})),
    paged(argumentsOf(entry), ([name, text]) => el('div', 'argument', el('span', 'muted', name), quoted('pre', text))),
    el('dl', 'facts', ...facts.flatMap(([name, value]) => (value ? [el('dt', '', name), el('dd', '', value)] : []))));
}
