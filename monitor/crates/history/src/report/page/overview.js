// The page's head: which session this is, its totals, and what the record lacks.

/**
 * One thing by its name, and several by their number.
 * @param {string} noun
 * @param {string[]} names
 * @param {string} [plural]
 */
function named(noun, names, plural) {
  return names.length > 1 ? counted(names.length, noun, plural) : names.map((it) => `${noun} ${it}`).join('');
}

/** @param {Model} model */
function drawOverview({ data, entries }) {
  const { sessions, alerts } = data;
  /** @param {(session: Session) => string | null} field */
  const distinct = (field) => [...new Set(sessions.map(field))].filter((it) => it !== null);
  const sandbox = named('sandbox', distinct((it) => it.sandbox), 'sandboxes');
  const title = (named('session', distinct((it) => it.id)) || sandbox).replace(/^s/, 'S');
  byId('title').append(visible(clip(title, 200)));
  document.title = `${visible(clip(title, 80))} · sandwatch`;

  const last = sessions.reduce((latest, it) => Math.max(latest, it.last), data.start);
  const place = [
    sandbox, named('pod', distinct((it) => it.pod)), named('image', distinct((it) => it.image)),
    named('node', distinct((it) => it.node)), `${dated(data.start).slice(0, -4)} UTC`, lasting(last - data.start),
  ];
  byId('place').append(visible(place.filter(Boolean).join(' · ')));

  /** @param {string} severity */
  const raised = (severity) => alerts.filter((alert) => alert.severity === severity).length;
  /** @type {[string, number, string][]} */
  const totals = [
    ['Critical', raised('critical'), 'critical'],
    ['Warnings', raised('warning'), 'warning'],
    ['Calls', entries.filter((entry) => entry.cause.call).length, ''],
    ['Changed files', (data.files.project ? data.files.inside : data.files.outside).length, ''],
    ['Events', sessions.reduce((sum, it) => sum + it.events, 0), ''],
  ];
  for (const [name, count, severity] of totals) {
    byId('totals').append(el('div', count > 0 ? severity : '', el('dt', '', name), el('dd', '', NUMBERS.format(count))));
  }

  const holes = holesIn(data);
  byId('holes').hidden = holes.length === 0;
  byId('holes').append(el('strong', '', 'This record is not complete'), el('ul', '', ...holes.map((it) => el('li', '', it))));
  byId('footer').append(`Written by sandwatch ${data.version}. Times are UTC. This file holds commands and paths${data.files.inside.some((it) => it.diff) ? ', and files’ contents' : ''}: share it with care.`);
}

/** @param {Data} data */
function holesIn({ sessions, budget, shapes, files }) {
  /** @param {'lost' | 'removed'} field */
  const sum = (field) => sessions.reduce((total, session) => total + session[field], 0);
  const adopted = sessions.find((session) => session.adopted !== null)?.adopted;
  const cuts = Object.entries(budget).filter(([, { leftOut }]) => leftOut > 0);
  return [
    sum('lost') > 0 && `${counted(sum('lost'), 'event was', 'events were')} never recorded. The timeline marks each hole.`,
    sum('removed') > 0 && `Retention has removed ${counted(sum('removed'), 'event')}.`,
    adopted && `The sandbox was already running when the watch began, at ${dated(adopted)}.`,
    sessions.some((session) => !session.hasEnded) && 'The sandbox was still running, or its end was not seen.',
    shapes.some((shape) => shape.kind === 'blind_spot') && 'A process used something that the sensors can’t see into: search for “blind spot”.',
    files.isCut && 'The list of changed files is cut short.',
    ...cuts.map(([sort, { kept, leftOut }]) =>
      `Of ${sort}, this report holds ${NUMBERS.format(kept)} and leaves out ${NUMBERS.format(leftOut)}. “sandwatch show --json” has them all.`),
  ].filter((hole) => typeof hole === 'string');
}
