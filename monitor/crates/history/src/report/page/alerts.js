// Alerts, each with the chain of its evidence. No rule is treated specially, so a new one needs nothing here.

/** How many of the most severe alerts start expanded. */
const OPEN_ALERTS = 3;

/** @param {Alert} alert */
function severityOf({ severity }) {
  return severity === 'critical' || severity === 'warning' ? severity : 'info';
}

/**
 * An alert's evidence, with each call put ahead of the first event that it caused.
 * @param {Alert} alert
 * @param {Model} model
 * @returns {Step[]}
 */
function chainOf({ steps }, model) {
  const shown = new Set(steps.filter((step) => step.kind === 'call').map((step) => model.entryOf(step.actor)));
  return steps.flatMap((step) => {
    const entry = model.entryOf(step.actor);
    if (!entry?.asked || shown.has(entry)) return [step];
    shown.add(entry);
    const { actor, time, text } = entry.asked;
    return [{ ...step, actor, time, text, kind: 'call', tone: 'plain', fields: {} }, step];
  });
}

/** @param {Model} model */
function drawAlerts(model) {
  /** @type {(cause: Cause) => HTMLElement | undefined} */
  const link = (cause) => {
    const entry = model.entryOf(cause);
    return entry && linkTo(entry, cause.call ? `Open the ${clip(entry.label, 32)} call` : clip(entry.title, 48));
  };

  /** @type {(step: Step, place: number, chain: Step[]) => HTMLElement} */
  const drawStep = ({ actor, time, text, tone, kind, fields, sessionId, sandbox }, place, chain) => {
    const isAsBefore = actor.session !== null && place > 0 && keyOf(chain[place - 1].actor) === keyOf(actor);
    const elsewhere = [actor.call && `call ${actor.call.id}`, sessionId && `session ${sessionId}`, `sandbox ${sandbox}`];
    const source = actor.session === null
      ? el('span', 'muted', `in ${elsewhere.filter(Boolean).join(' of ')}`)
      : link(actor) ?? (actor.call && el('span', 'muted', `call ${actor.call.id}`));
    const verb = kind === 'exec' ? 'ran ' : kind === 'call' ? 'asked for: ' : '';
    const what = el('div', 'what', quoted('code', verb + text), ...tags(notesOf(kind, fields)), who(actor));
    return el('li', `step ${tone}`, clock(time), what, !isAsBefore && source);
  };

  /** @type {(alert: Alert, place: number) => HTMLElement} */
  const drawAlert = (alert, place) => {
    const severity = severityOf(alert);
    const summary = [
      el('span', `badge ${severity}`, alert.severity),
      el('strong', '', alert.rule),
      alert.blocked && el('span', 'badge good', 'blocked'),
      alert.count > 1 && el('span', 'muted', counted(alert.count, alert.rule === 'mass_delete' ? 'file' : 'time')),
      clock(alert.time),
      el('span', 'sentence', alert.summary),
    ];
    const body = () => {
      const own = model.entryOf(alert);
      const isLinked = alert.steps.some((step) => model.entryOf(step.actor) === own);
      const chain = el('ol', 'chain', ...chainOf(alert, model).map(drawStep));
      chain.setAttribute('aria-label', 'Evidence');
      const foot = el('p', 'muted', !isLinked && link(alert), ` Alert ${alert.id}`, ...tags(notesOf('', alert.fields)));
      return el('div', 'evidence', chain, foot);
    };
    return fold(`alert panel ${severity}`, summary, body, severity !== 'info' && place < OPEN_ALERTS);
  };

  const serious = model.data.alerts.filter((alert) => severityOf(alert) !== 'info');
  const notes = model.data.alerts.filter((alert) => severityOf(alert) === 'info');
  const calm = notes.length > 0 ? 'No alert above info.' : 'No alerts.';
  byId('alerts').append(serious.length > 0 ? paged(serious, drawAlert, 10) : el('p', 'panel empty', calm));
  if (notes.length > 0) {
    byId('alerts').append(fold('aside', [counted(notes.length, 'info alert')], () => paged(notes, drawAlert, 10)));
  }
}
