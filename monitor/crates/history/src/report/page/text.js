// The only way from data to the page. Whatever a sandbox wrote becomes text nodes, and nothing else.

/** Control, bidirectional and zero-width characters. */
const HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const SHORT_ESCAPES = new Map([['\n', '\\n'], ['\r', '\\r'], ['\t', '\\t']]);
const NUMBERS = new Intl.NumberFormat('en');

/** A list drops rows at its far end to stay within this. */
const MAX_ROWS = 300;

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} text
 * @param {string} [spared] Hidden characters that stay as they are.
 */
function visible(text, spared = '') {
  return text.replace(HIDDEN, (c) =>
    spared.includes(c) ? c : (SHORT_ESCAPES.get(c) ?? `\\u{${c.codePointAt(0)?.toString(16)}}`));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children) {
    if (child) element.append(typeof child === 'string' ? visible(child, tag === 'pre' ? '\n\t' : '') : child);
  }
  return element;
}

/** @param {string} id */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @param {string} className
 * @param {string} label
 * @param {() => void} act
 */
function button(className, label, act) {
  const element = el('button', className, label);
  element.type = 'button';
  element.addEventListener('click', act);
  return element;
}

/**
 * A link that opens an entry of the timeline.
 * @param {Entry} entry
 * @param {string} label
 */
function linkTo({ anchor }, label) {
  const link = el('a', 'link', label);
  // oxlint-disable-next-line no-restricted-properties -- after `#`, no text can lead off the page
  link.href = `#${anchor}`;
  return link;
}

/**
 * A button that copies the exact text, and not what the page shows of it.
 * @param {string} name
 * @param {string} text
 */
function copier(name, text) {
  const copy = button('link', 'Copy', () => navigator.clipboard.writeText(text).then(() => 'Copied', () => 'Not allowed to copy').then((outcome) => {
    copy.textContent = outcome;
  }));
  copy.setAttribute('aria-label', visible(`Copy ${clip(name, 40)}`));
  copy.addEventListener('blur', () => copy.replaceChildren('Copy'));
  return copy;
}

/**
 * @param {string} text
 * @param {number} max
 */
function clip(text, max) {
  return text.length > max ? `${text.slice(0, max).replace(/[\ud800-\udbff]$/, '')}…` : text;
}

/** @param {string} name */
function spaced(name) {
  return name.replaceAll('_', ' ');
}

/** @param {string[]} notes */
function tags(notes) {
  return notes.map((note) => el('span', 'tag', quoted('code', note)));
}

/**
 * A text that is clipped if long, with a button that shows all of it.
 * @param {'pre' | 'code'} tag
 * @param {string} text
 */
function quoted(tag, text) {
  const max = tag === 'pre' ? 1500 : 400;
  const element = el(tag, '', clip(text, max));
  if (text.length > max) {
    element.append(button('link', `Show all ${counted(text.length, 'character')}`, () => {
      const whole = el(tag, '', text);
      element.replaceWith(whole);
      focusOn(whole);
    }));
  }
  return element;
}

/**
 * The part of a text around the first match, which is marked.
 * @param {string} text
 * @param {RegExp} pattern
 */
function excerpt(text, pattern) {
  const match = pattern.exec(text);
  if (!match) return el('code', '', clip(text, 200));
  const start = Math.max(0, match.index - 60);
  const before = (start > 0 ? '…' : '') + text.slice(start, match.index);
  return el('code', '', before, el('mark', '', match[0]), clip(text.slice(match.index + match[0].length), 140));
}

/** @param {HTMLElement} element */
function focusOn(element) {
  const target = element.querySelector('summary') ?? element;
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus();
}

/**
 * A disclosure whose body is made when it is first opened.
 * @param {string} className
 * @param {Child[]} summary
 * @param {() => Node} body
 */
function fold(className, summary, body, isOpen = false) {
  const details = el('details', className, el('summary', '', ...summary));
  const fill = () => {
    if (details.open && details.childElementCount === 1) details.append(body());
  };
  details.addEventListener('toggle', fill);
  details.open = isOpen;
  fill();
  return details;
}

/**
 * A list that holds only a window of its items, at first the page at `start`, so that the document stays small.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item, place: number) => HTMLElement} draw
 */
function paged(items, draw, size = 12, start = 0) {
  const list = el('ul', '');
  let [from, to] = [start, start];
  const step = Math.max(size, 100);
  /** @type {(first: number, end: number) => HTMLElement[]} */
  const rows = (first, end) => items.slice(first, end).map((item, at) => el('li', '', draw(item, first + at)));
  /** @param {HTMLElement | undefined} row */
  const settle = (row) => {
    earlier.hidden = from === 0;
    earlier.textContent = `Show earlier (${NUMBERS.format(from)})`;
    later.hidden = to >= items.length;
    later.textContent = `Show more (${NUMBERS.format(items.length - to)} left)`;
    if (row) focusOn(row);
  };
  /** @param {number} count */
  const extend = (count) => {
    const added = rows(to, to + count);
    to += added.length;
    list.append(...added);
    for (; to - from > MAX_ROWS; from += 1) list.firstElementChild?.remove();
    return added[0];
  };
  const later = button('more', '', () => settle(extend(step)));
  const earlier = button('more', '', () => {
    const added = rows(Math.max(0, from - step), from);
    from -= added.length;
    list.prepend(...added);
    for (; to - from > MAX_ROWS; to -= 1) list.lastElementChild?.remove();
    settle(added.at(-1));
  });
  extend(size);
  settle(undefined);
  const isWhole = to - from === items.length;
  return el('div', 'paged', !isWhole && earlier, list, !isWhole && later);
}

/**
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun, plural = `${noun}s`) {
  return `${NUMBERS.format(count)} ${count === 1 ? noun : plural}`;
}

/** @param {number} micros */
function dated(micros) {
  const date = new Date(micros / 1000);
  return Number.isNaN(date.getTime()) ? 'no valid time' : date.toISOString().replace('T', ' ').slice(0, -1);
}

/** @param {number} micros */
function clock(micros) {
  const element = el('time', '', dated(micros).slice(-12));
  element.title = `${dated(micros)} UTC`;
  return element;
}

/** @param {number} micros */
function lasting(micros) {
  const seconds = Math.max(0, micros) / 1e6;
  if (seconds < 1) return `${Math.round(seconds * 1000) || '<1'} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {Actor} actor */
function who({ exe, pid }) {
  const element = el('span', 'who', clip(exe?.slice(exe.lastIndexOf('/') + 1) ?? '', 32), pid !== null && ` ${pid}`);
  element.title = visible(exe ?? '');
  return element;
}
