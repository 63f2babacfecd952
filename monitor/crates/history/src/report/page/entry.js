// An opened entry: what was asked, beside what happened.

/** Reads that nearly every program makes. They are folded away, but a search still finds them. */
const LIBRARY = /^read (\/(usr|lib|lib64|bin|sbin|sys|dev)\/|\/etc\/(ld\.so\.|ssl\/certs\/|locale|nsswitch|localtime)|.*\/(node_modules|site-packages|\.rustup)\/)/;
/** Processes below this depth are shown at it. */
const MAX_DEPTH = 10;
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
  changes: ['Writes and deletions', false],
  reads: ['Files read', false],
  libraries: ['Library and system reads', true],
  plumbing: ['Wrappers and other plumbing', true],
});

/** @param {Action} action */
function hasFields({ fields }) {
  return Object.keys(fields).length > 0;
}

/**
 * @param {Action} action
 * @returns {string} A key of `PARTS`.
 */
function partOf(action) {
  const { shape: { sort, tone }, actor, text } = action;
  if (tone === 'denied' || tone === 'would-deny') return tone;
  if (sort === 'others' || !(sort in PARTS)) return 'others';
  if (sort === 'processes') return actor.plumbing ? 'plumbing' : sort;
  if (actor.plumbing || tone === 'quiet') return 'plumbing';
  return sort === 'reads' && LIBRARY.test(text) && !hasFields(action) ? 'libraries' : sort;
}

/**
 * Merges identical events, with their count. Those with extra fields come first, so that no page hides them.
 * @param {Action[]} actions
 */
function merged(actions) {
  /** @type {Map<string, Action>} */
  const alike = new Map();
  for (const action of actions) {
    if (action.shape.kind === 'exit' && action.shape.tone === 'quiet') continue;
    const key = `${action.actor.exe}\0${action.text}\0${notesOf(action.shape.kind, action.fields).join()}`;
    const first = alike.get(key);
    if (first) first.count += action.count;
    else alike.set(key, { ...action });
  }
  const all = [...alike.values()];
  return [...all.filter(hasFields), ...all.filter((action) => !hasFields(action))];
}

/**
 * @param {Action} action
 * @param {RegExp} [pattern]
 */
function drawAction({ shape, text, count, actor, fields }, pattern) {
  const times = count > 1 && shape.kind !== 'loss' && el('span', 'muted', ` ×${NUMBERS.format(count)}`);
  const what = pattern ? excerpt(text, pattern) : quoted('code', text);
  return el('div', `deed ${shape.tone}`, el('span', '', what, times, ...tags(notesOf(shape.kind, fields))), who(actor));
}

/** @typedef {{ action: Action, depth: number, changes: string[], end?: string, children: Branch[] }} Branch */

/**
 * The programs that ran, each after its parent.
 * @param {Action[]} actions
 */
function processTree(actions) {
  /** @type {Branch[]} */
  const roots = [];
  /** Failures of processes that ran no program here. @type {Branch[]} */
  const strays = [];
  /** @type {Map<unknown, Branch>} */
  const latest = new Map();
  for (const action of actions) {
    const namesake = latest.get(action.actor.pid);
    const own = namesake?.action.actor.process === action.actor.process ? namesake : undefined;
    if (action.shape.kind === 'exec') {
      const parent = own ?? latest.get(action.fields.ppid);
      const before = (parent ?? roots[0])?.action.fields ?? action.fields;
      const changes = [['cwd', 'in'], ['uid', 'as uid']]
        .filter(([name]) => action.fields[name] !== before[name]).map(([name, words]) => `${words} ${action.fields[name]}`);
      // A subshell runs no program, so it has no line for its children to go under.
      if (!parent && action.fields.ppid !== before.ppid) changes.push(`child of ${action.fields.ppid}`);
      const branch = { action, depth: parent ? Math.min(parent.depth + 1, MAX_DEPTH) : 0, changes, children: [] };
      (parent?.children ?? roots).push(branch);
      latest.set(action.actor.pid, branch);
    } else if (action.shape.tone !== 'quiet') {
      if (own) own.end = action.text;
      else strays.push({ action, depth: 0, changes: [], children: [] });
    }
  }
  const ordered = [];
  const stack = roots.toReversed();
  for (let branch = stack.pop(); branch; branch = stack.pop()) {
    ordered.push(branch);
    for (const child of branch.children.toReversed()) stack.push(child);
  }
  return [...ordered, ...strays];
}

/** @param {Branch} branch */
function drawBranch({ action, depth, changes, end }) {
  const notes = tags([...changes, ...notesOf(action.shape.kind, action.fields)]);
  const what = el('span', depth > 0 ? 'twig' : '', quoted('code', action.text), ...notes, end && el('span', 'badge warning', end));
  const row = el('div', 'deed', what, who(action.actor));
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
  /** @type {Map<string, Action[]>} */
  const sorted = new Map(Object.keys(PARTS).map((name) => [name, []]));
  for (const action of entry.actions) sorted.get(partOf(action))?.push(action);
  const parts = Object.entries(PARTS).map(([name, [title, isFolded]]) => {
    const actions = sorted.get(name) ?? [];
    return name === 'processes'
      ? drawPart(title, processTree(actions), drawBranch)
      : drawPart(title, merged(actions), (action) => drawAction(action), isFolded);
  });
  const matches = pattern ? merged(entry.actions.filter((action) => matchIn(action, pattern))) : [];
  return el('div', 'happened',
    el('h3', '', 'What happened'),
    drawPart('Matches', matches, (action) => drawAction(action, pattern)),
    drawPart('Alerts', entry.alerts, (alert) =>
      el('p', 'raised', el('span', `badge ${severityOf(alert)}`, alert.rule), ' ', alert.summary)),
    ...parts,
    !parts.some(Boolean) && el('p', 'muted', 'No process, file or connection was recorded.'));
}

/**
 * @param {Entry} entry
 * @param {Model} model
 */
function drawAsked(entry, model) {
  const { call, candidates, session } = entry.cause;
  const { id, sandbox, sandboxId } = model.data.sessions[session ?? 0];
  const methods = new Set(entry.actions.flatMap(({ actor }) => (actor.process && actor.call ? [actor.call.method] : [])));
  const first = entry.actions.find(({ shape, actor }) => shape.kind === 'exec' && !actor.plumbing);
  const folder = first && String(first.fields.cwd);
  /** @param {(session: Session) => string | null} field */
  const varies = (field) => new Set(model.data.sessions.map(field).filter(Boolean)).size > 1;
  /** @type {[string, Child][]} */
  const facts = [
    [call ? 'Call' : 'Link', linkTo(entry, call?.id ?? 'this entry')],
    ['Folder', folder],
    ['Began', `${dated(entry.time)} UTC`],
    ['Result', call && (entry.result?.text ?? 'none was recorded')],
    ['Tied by', [...methods].map((method) => METHODS.get(method) ?? method).join(', ')],
    ['Session', varies((it) => it.id) && id],
    ['Sandbox', varies((it) => it.sandboxId) && `${sandbox} (${sandboxId})`],
  ];
  const rivals = candidates.map((rival) => {
    const found = model.entryOf({ session, call: { id: rival, tool: '', method: '' }, candidates: [] });
    return el('p', '', found ? linkTo(found, clip(`${found.label}: ${found.title}`, 80)) : rival);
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
    paged(argumentsOf(entry), ([name, text]) => el('div', 'argument', el('p', 'muted', name, copier(name, text)), quoted('pre', text))),
    el('dl', 'facts', ...facts.flatMap(([name, value]) => (value ? [el('dt', '', name), el('dd', '', value)] : []))));
}
