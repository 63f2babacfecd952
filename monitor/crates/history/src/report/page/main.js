// Draws the page, and binds its keys.

/**
 * @param {KeyboardEvent} event
 * @param {Timeline} timeline
 */
function onKey(event, timeline) {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof HTMLElement)) return;
  const isSearching = target === timeline.search;
  const rows = [...byId('timeline').querySelectorAll('.entry > summary')];
  const place = rows.indexOf(target);
  if (key === '/' && !isSearching) {
    timeline.search.focus();
    timeline.search.select();
  } else if (key === 'Escape' && isSearching) {
    timeline.search.value = '';
    timeline.change(false);
  } else if ((key === 'ArrowDown' && (isSearching || place >= 0)) || (key === 'ArrowUp' && place >= 0)) {
    const next = key === 'ArrowDown' ? rows[place + 1] : (rows[place - 1] ?? timeline.search);
    if (!(next instanceof HTMLElement)) return;
    next.focus();
  } else {
    return;
  }
  event.preventDefault();
}

function main() {
  const model = buildModel(JSON.parse(byId('data').textContent ?? ''));
  const timeline = new Timeline(model);
  drawOverview(model);
  drawAlerts(model);
  addEventListener('popstate', () => timeline.follow());
  // The toolbar stays at the top, and is taller where it wraps.
  const toolbar = byId('toolbar');
  const measure = () => document.documentElement.style.setProperty('--toolbar', `${toolbar.clientHeight}px`);
  new ResizeObserver(measure).observe(toolbar);
  measure();
  timeline.follow();
  document.addEventListener('keydown', (event) => onKey(event, timeline));
}

main();
