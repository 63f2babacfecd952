// The list of changed files, each with its calls and its diff.

const CALLS_PER_FILE = 5;
/** The class of a diff's line, by its first character. */
const LINES = new Map([['+', 'good'], ['-', 'critical'], ['@', 'info']]);

/** @param {string} diff */
function drawDiff(diff) {
  const lines = diff.replace(/\n$/, '').split('\n');
  const first = lines.findIndex((line) => line.startsWith('@@'));
  // Of the heading, only a mode is news.
  const shown = lines.filter((line, place) => (first >= 0 && place >= first) || /^(old mode|new mode|Binary|\w+ file mode)/.test(line));
  return el('div', 'diff', paged(shown, (line) => el('pre', LINES.get(line[0]) ?? '', line), 200));
}

/**
 * @param {Model} model
 * @param {RegExp | undefined} pattern
 */
function drawFiles(model, pattern) {
  const { project, inside, outside } = model.data.files;
  /** @param {ChangedFile} file */
  const drawFile = ({ path, change, calls, diff }) => {
    const links = calls.slice(0, CALLS_PER_FILE).map((id) => {
      const entry = model.callOf(id);
      return entry ? linkTo(entry, clip(`${entry.label}: ${entry.title}`, 48)) : el('span', 'muted', id);
    });
    const more = calls.length > CALLS_PER_FILE && el('span', 'muted', `and ${counted(calls.length - CALLS_PER_FILE, 'more call')}`);
    const name = [el('span', `change ${change}`, change), quoted('code', path)];
    return el('div', 'file',
      diff ? fold('name', name, () => drawDiff(diff)) : el('div', 'name', ...name),
      el('div', 'callers', ...links, more, calls.length === 0 && el('span', 'muted', 'no call')));
  };
  /** @type {(title: string, files: ChangedFile[]) => Child} */
  const group = (title, files) => {
    const found = pattern ? files.filter(({ path, change }) => pattern.test(path) || pattern.test(change)) : files;
    return found.length > 0 && el('div', 'group', el('h3', '', title, el('span', 'count', NUMBERS.format(found.length))), paged(found, drawFile, 8));
  };
  const groups = [group('In the project', inside), group(project ? 'Elsewhere, written or deleted' : 'Written or deleted', outside)];
  const none = inside.length + outside.length > 0 ? 'None matches the search.' : 'No file was changed.';
  byId('files').replaceChildren(groups.some(Boolean) ? el('div', '', ...groups) : el('p', 'empty', none));
}
