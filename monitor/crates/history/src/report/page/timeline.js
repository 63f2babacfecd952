// The list of entries, with its search and its filters.

const ENTRIES_AT_ONCE = 100;
/** An argument with a longer line gets the page's whole width. */
const LONG_LINE = /.{80}/;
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
      tally.changes > entry.elsewhere && el('span', 'muted', counted(tally.changes - entry.elsewhere, 'file')),
      entry.elsewhere > 0 && el('span', 'muted', `${NUMBERS.format(entry.elsewhere)} elsewhere`),
      entry.isLate && el('span', 'badge info', 'acted after its end'),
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
      box.autocomplete = 'off';
      box.addEventListener('change', () => this.change(true));
      byId('filters').append(el('label', 'chip', box, name));
      return { trait, box };
    });
    /** They stay open, whatever the filters hide meanwhile. @type {Set<Entry>} */
    this.opened = new Set();
    /** The search that the list of files was last drawn for. @type {string | undefined} */
    this.filesSearch = undefined;
    // The first letter of a search makes a step for Back, and the others don't.
    this.search.addEventListener('input', () => this.change(!new URLSearchParams(location.hash.slice(1)).has('search')));
    this.tool.addEventListener('change', () => this.change(true));
  }

  /**
   * Puts the search and the filters into the page's address, and applies them.
   * @param {boolean} isStep Whether Back is to undo just this.
   */
  change(isStep) {
    const only = this.boxes.filter(({ box }) => box.checked).map(({ trait }) => trait).join(' ');
    const chosen = Object.entries({ search: this.search.value, tool: this.tool.value, only }).filter(([, value]) => value);
    history[isStep ? 'pushState' : 'replaceState'](null, '', `#${new URLSearchParams(chosen)}`);
    this.draw();
  }

  /** Shows what the page's address names: a search and filters, or one entry. */
  follow() {
    const address = new URLSearchParams(location.hash.slice(1));
    this.search.value = address.get('search') ?? '';
    this.tool.value = address.get('tool') ?? '';
    for (const { trait, box } of this.boxes) box.checked = (address.get('only') ?? '').split(' ').includes(trait);
    const [call, place] = [address.get('call'), address.get('entry')];
    this.draw(call !== null ? this.model.callOf(call) : this.model.entries[Number(place ?? -1)]);
  }

  /** @param {Entry} [chosen] It is opened, and gets the focus. */
  draw(chosen) {
    const { model, opened } = this;
    const pattern = patternOf(this.search.value.trim().slice(0, 1000));
    if (chosen) opened.add(chosen);
    const traits = this.boxes.filter(({ box }) => box.checked).map(({ trait }) => trait);
    const tool = this.tool.value ? this.tools[Number(this.tool.value)] : undefined;
    const entries = model.entries.filter((entry) =>
      traits.every((trait) => entry.tally[trait] > 0)
      && (tool === undefined || entry.cause.call?.tool === tool)
      && (!pattern || firstMatch(entry, pattern) !== undefined));

    /** @type {HTMLElement | undefined} */
    let target;
    /** @param {Entry} entry */
    const drawEntry = (entry) => {
      const sides = () => (argumentsOf(entry).some(([, text]) => LONG_LINE.test(text)) ? 'sides stacked' : 'sides');
      const row = fold('entry', entrySummary(entry, pattern), () => el('div', sides(), drawAsked(entry, model), drawHappened(entry, pattern)), opened.has(entry));
      row.addEventListener('toggle', () => (row.open ? opened.add(entry) : opened.delete(entry)));
      if (entry === chosen) target = row;
      return row;
    };
    const place = chosen ? entries.indexOf(chosen) : 0;
    const start = place < ENTRIES_AT_ONCE ? 0 : place - ENTRIES_AT_ONCE / 10;
    const reset = button('link', 'Clear the search and filters', () => {
      history.pushState(null, '', '#');
      this.follow();
      this.search.focus();
    });
    byId('timeline').replaceChildren(entries.length > 0 ? paged(entries, drawEntry, ENTRIES_AT_ONCE, start)
      : model.entries.length > 0 ? el('p', 'empty', 'Nothing matches. ', reset)
      : el('p', 'empty', 'No event was recorded.'));
    const all = counted(model.entries.length, 'entry', 'entries');
    byId('found').textContent = entries.length < model.entries.length ? `${NUMBERS.format(entries.length)} of ${all}` : all;
    // The list is above the toolbar, which must not move while someone types in it.
    const before = byId('toolbar').getBoundingClientRect().top;
    // Drawing it anew would close its diffs.
    if (this.filesSearch !== this.search.value) drawFiles(model, pattern);
    this.filesSearch = this.search.value;
    if (document.activeElement === this.search) scrollBy(0, byId('toolbar').getBoundingClientRect().top - before);
    if (target) focusOn(target);
    target?.scrollIntoView({ block: 'start' });
  }
}
