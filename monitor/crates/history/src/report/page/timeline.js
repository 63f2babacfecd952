// The list of entries, with its search and its filters.

const ENTRIES_AT_ONCE = 100;
/** @type {[Trait, string][]} */
const FILTERS = [
  ['alerts', 'Alerts'], ['denied', 'Denied'], ['failed', 'Failed'],
  ['changes', 'Changed files'], ['hosts', 'Network'], ['uncalled', 'No call'],
];

/**
 * @param {Entry} entry
 * @param {RegExp | undefined} pattern
 */
function entrySummary(entry, pattern) {
  const { tally, asked, result, alerts, cause } = entry;
  const match = pattern && firstMatch(entry, pattern);
  const title = pattern && match === entry.title
    ? excerpt(entry.title, pattern)
    : el(cause.call ? 'code' : 'span', '', clip(entry.title, 300));
  const isSuspect = !cause.call && (entry.label === 'unexplained' || entry.label === 'hole');
  return [
    clock(entry.time),
    el('span', `label ${isSuspect ? 'suspect' : cause.call ? '' : 'muted'}`, clip(entry.label, 80)),
    el('span', 'title', title),
    el('span', 'marks',
      tally.changes > 0 && el('span', 'muted', counted(tally.changes, 'change')),
      tally.hosts > 0 && el('span', 'muted', 'network'),
      tally.failed > 0 && el('span', 'badge info', 'failed'),
      ...[...entry.oddKinds].map((kind) => el('span', 'badge warning', kind)),
      tally.denied > 0 && (entry.wasDenied ? el('span', 'badge critical', 'denied') : el('span', 'badge warning', 'would be denied')),
      alerts.length > 0 && el('span', `badge ${severityOf(alerts[0])}`, counted(alerts.length, 'alert'))),
    el('span', 'took muted', asked && result && lasting(result.time - asked.time)),
    pattern && match && match !== entry.title && el('span', 'match', excerpt(match, pattern)),
  ];
}

class Timeline {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.search = /** @type {HTMLInputElement} */ (byId('search'));
    this.tool = /** @type {HTMLSelectElement} */ (byId('tool'));
    this.tools = [...new Set(model.entries.flatMap(({ cause }) => (cause.call ? [cause.call.tool] : [])))].toSorted();
    for (const [place, tool] of this.tools.slice(0, 500).entries()) {
      this.tool.append(new Option(visible(clip(tool, 60)), String(place)));
    }
    this.boxes = FILTERS.map(([trait, name]) => {
      const box = el('input', '');
      box.type = 'checkbox';
      box.addEventListener('change', () => this.draw());
      byId('filters').append(el('label', 'chip', box, name));
      return { trait, box };
    });
    this.search.addEventListener('input', () => this.draw());
    this.tool.addEventListener('change', () => this.draw());
  }

  clear() {
    this.search.value = '';
    this.tool.value = '';
    for (const { box } of this.boxes) box.checked = false;
  }

  /**
   * Opens an entry and moves there, whatever the filters were.
   * @param {Entry} entry
   */
  reveal = (entry) => {
    this.clear();
    this.draw(entry);
    const opened = byId('timeline').querySelector('.entry[open]');
    if (opened instanceof HTMLElement) {
      focusOn(opened);
      opened.scrollIntoView({ block: 'start' });
    }
  };

  /** @param {Entry} [chosen] */
  draw(chosen) {
    const { model, reveal } = this;
    const query = this.search.value.trim().slice(0, 1000);
    const pattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'), 'i') : undefined;
    const traits = this.boxes.filter(({ box }) => box.checked).map(({ trait }) => trait);
    const tool = this.tool.value ? this.tools[Number(this.tool.value)] : undefined;
    const entries = model.entries.filter((entry) =>
      traits.every((trait) => entry.tally[trait] > 0)
      && (tool === undefined || entry.cause.call?.tool === tool)
      && (!pattern || firstMatch(entry, pattern) !== undefined));

    /** @param {Entry} entry */
    const drawEntry = (entry) => fold('entry', entrySummary(entry, pattern),
      () => el('div', 'sides', drawAsked(entry, model, reveal), drawHappened(entry, pattern)), entry === chosen);
    const place = chosen ? entries.indexOf(chosen) : 0;
    const start = place < ENTRIES_AT_ONCE ? 0 : place - ENTRIES_AT_ONCE / 10;
    const reset = button('link', 'Clear the search and filters', () => {
      this.clear();
      this.draw();
      this.search.focus();
    });
    byId('timeline').replaceChildren(entries.length > 0 ? paged(entries, drawEntry, ENTRIES_AT_ONCE, start)
      : model.entries.length > 0 ? el('p', 'empty', 'Nothing matches. ', reset)
      : el('p', 'empty', 'No event was recorded.'));
    const all = counted(model.entries.length, 'entry', 'entries');
    byId('found').textContent = entries.length < model.entries.length ? `${NUMBERS.format(entries.length)} of ${all}` : all;
  }
}
