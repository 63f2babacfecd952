// The browser's half of tests/tests/leaks/report.rs: node checks.mjs CHECK REPORT [TEXT...]

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';

import { withReport } from './browser.mjs';

/** @typedef {import('./browser.mjs').Page} Page */

/** @param {Page} page */
const titles = (page) => page.locator('.entry .title').allTextContents();

/** @param {Page} page */
const focused = (page) => page.locator(':focus').innerText();

/** @param {Page} page */
async function openAll(page) {
  await page.evaluate(async () => {
    for (let closed; (closed = document.querySelector('details:not([open])')) instanceof HTMLDetailsElement; ) {
      const details = closed;
      await new Promise((resolve) => {
        details.addEventListener('toggle', resolve);
        details.open = true;
      });
    }
  });
}

/**
 * @param {Page} page
 * @param {string[]} expected
 */
async function textStaysText(page, expected) {
  await openAll(page);
  const text = await page.locator('main').innerText();
  for (const part of expected) assert(text.includes(part), `no ${part} in:\n${text}`);
  assert.doesNotMatch(`${await page.title()}${await page.locator('body').innerText()}`, /[\p{Cf}]/u);
  assert.equal(await page.locator('a:not([href^="#"]), img, svg, iframe, b, [onerror], [onload]').count(), 0);
  assert.equal(await page.locator('script').count(), 2);
  const policy = await page.locator('meta[http-equiv]').getAttribute('content');
  assert.match(policy ?? '', /^default-src 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-[^' ]+';/);
}

/** @param {Page} page */
async function alertsLeadToCalls(page) {
  const severities = await page.locator('.alert > summary > .badge:first-child').allTextContents();
  assert.deepEqual([severities[0], severities.at(-1)], ['critical', 'warning']);
  await page.getByLabel('Search').fill('nothing has this');
  assert.deepEqual(await titles(page), []);
  const alert = page.locator('.alert', { hasText: '192.0.2.1' });
  if ((await alert.getAttribute('open')) === null) await alert.locator('summary').press('Enter');
  await alert.locator('.step.denied').waitFor();
  assert.match(await alert.locator('.chain').innerText(), /asked for: true >.*connect tcp/s);
  await alert.locator('.step a').first().press('Enter');
  await page.locator('.entry > summary:focus').waitFor();
  assert.match(await focused(page), /192\.0\.2\.1/);
  const entry = page.locator('.entry[open]');
  assert.match(await entry.locator('.asked pre').innerText(), /^true >\/dev\/tcp\/192\.0\.2\.1/);
  assert.match(await entry.locator('.deed.denied').innerText(), /connect tcp 192\.0\.2\.1:\d+ \(denied\)/);
}

/** @param {Page} page */
async function theKeyboardSearches(page) {
  const all = await titles(page);
  await page.keyboard.press('/');
  // Only the file's event has this name whole.
  await page.keyboard.type('NOTE-42');
  assert.deepEqual(await titles(page), ['touch note-$((6*7)); true']);
  await page.keyboard.press('ArrowDown');
  assert.equal(await page.locator(':focus').evaluate((it) => getComputedStyle(it).outlineStyle), 'solid');
  await page.keyboard.press('Enter');
  assert.match(await page.locator('.part', { hasText: 'Writes and deletions' }).innerText(), /create \S+\/note-42/);
  assert.equal(await page.locator('.twig').innerText(), 'touch note-42');
  assert.doesNotMatch(await page.locator('.happened').innerText(), /libc\.so/);
  for (const next of [/^Copy/, /^call-1/, /^Matches/]) {
    await page.keyboard.press('Tab');
    assert.match(await focused(page), next);
  }
  await page.keyboard.press('/');
  await page.keyboard.press('Escape');
  assert.deepEqual(await titles(page), all);
}

/** @param {Page} page */
async function filtersNarrow(page) {
  /** @param {string} name */
  const only = async (name) => {
    const box = page.getByRole('checkbox', { name });
    await box.press('Space');
    const found = await titles(page);
    await box.press('Space');
    return found;
  };
  assert((await only('No call')).includes('Processes that no call explains'));
  const denied = await only('Denied');
  assert(denied.some((it) => it.includes('192.0.2.1')) && !denied.some((it) => it.includes('touch')), denied.join());
  assert.match(await page.locator('.entry', { hasText: 'reach seize' }).locator('.marks').innerText(), /escape/);
  assert((await only('Failed')).includes('exit 3'));
  await page.getByLabel('Tool').selectOption({ label: '<b>tool</b>' });
  assert.equal((await titles(page)).length, 1);
  await page.getByLabel('Tool').selectOption('');
}

/** @param {Page} page */
async function itFitsTheReader(page) {
  const colours = () => page.evaluate(() => {
    const { color, backgroundColor } = getComputedStyle(document.body);
    return [color, backgroundColor].map((it) => Number(it.match(/\d+/)));
  });
  const [ink, paper] = await colours();
  await page.emulateMedia({ colorScheme: 'dark' });
  const [darkInk, darkPaper] = await colours();
  assert(ink < paper && darkInk > darkPaper);
  await page.setViewportSize({ width: 390, height: 700 });
  const cut = await page.evaluate(() => [...document.querySelectorAll('main *:not(.unseen, select)')].filter((it) => it.scrollWidth > it.clientWidth + 1 && it.clientWidth > 0));
  assert.equal(cut.length, 0);
  await page.setViewportSize({ width: 360, height: 700 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
}

/** @param {Page} page */
async function filesLeadToCallsAndBack(page) {
  assert.equal(await page.locator('#totals div', { hasText: 'Changed files' }).locator('dd').innerText(), '3');
  assert.equal(await page.locator('.group', { hasText: 'In the project' }).locator('.file').count(), 3);
  const marks = (/** @type {string} */ text) => page.locator('.entry', { hasText: text }).locator('.marks').innerText();
  assert.equal(await marks('ls -l'), '');
  assert.match(await marks('touch late'), /1 file\s+acted after its end/);
  const file = page.locator('.file', { hasText: 'notes' }).first();
  await file.locator('summary').click();
  assert.match(await file.locator('.diff').innerText(), /\+API_KEY=\[redacted:/);

  await page.setViewportSize({ width: 800, height: 300 });
  const [all, box] = [await titles(page), page.getByRole('checkbox', { name: 'Changed files' })];
  await box.check();
  const filtered = await titles(page);
  await page.locator('.file a').first().click();
  const row = page.locator('.entry[open]');
  const [opened, toolbar] = [await row.boundingBox(), await page.locator('.toolbar').boundingBox()];
  assert(opened && toolbar && opened.y >= toolbar.y + toolbar.height, 'the call is under the toolbar');
  assert.deepEqual(await titles(page), all);
  assert(await file.locator('.diff').isVisible());
  const address = page.url();
  await page.goBack();
  assert(await box.isChecked() && filtered.length < all.length);
  assert.deepEqual([await titles(page), await row.count()], [filtered, 1]);
  await page.goto('about:blank');
  await page.goto(address);
  assert.equal(await row.count(), 1);
}

/**
 * @param {Page} page
 * @param {string} command
 */
async function theCommandIsCopiedExactly(page, command) {
  await page.setViewportSize({ width: 1200, height: 900 });
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  await page.getByLabel('Search').fill('\\u{200b}');
  await page.locator('.entry > summary').click();
  await page.getByLabel('Copy command').press('Enter');
  await page.getByText('Copied').waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), command);
  assert(((await page.locator('.asked pre').boundingBox())?.width ?? 0) > 1000);
}

/** @param {Page} page */
async function allThatIsShownIsFound(page) {
  const pid = (await page.locator('.entry .who').first().innerText()).split(' ').at(-1) ?? '';
  const alert = (await page.locator('.evidence > p').first().innerText()).match(/Alert (\S+-a\d+)/)?.[1] ?? '';
  for (const query of [pid, alert, 'CAF\u00c9']) {
    await page.getByLabel('Search').fill(query);
    const found = await titles(page);
    assert(query && found.length > 0 && found.length < 4, `${query}: ${found}`);
  }
}

/** @type {Record<string, (page: Page, texts: string[]) => Promise<void>>} */
const CHECKS = {
  async session(page, texts) {
    assert(await page.locator('#holes').isHidden());
    await alertsLeadToCalls(page);
    await theKeyboardSearches(page);
    await filtersNarrow(page);
    await textStaysText(page, texts);
    await itFitsTheReader(page);
  },

  async review(page, [command]) {
    await filesLeadToCallsAndBack(page);
    await theCommandIsCopiedExactly(page, command);
    await allThatIsShownIsFound(page);
  },

  async novelty(page) {
    const alert = page.locator('.alert', { hasText: 'new_rule' });
    assert.match(await alert.innerText(), /writer: \(session: <b>other<\/b>\)/);
    await page.getByLabel('Search').fill('moon base');
    assert.match(await page.locator('.entry .marks').innerText(), /time travel/);
    await page.locator('.entry > summary').click();
    const other = await page.locator('.part', { hasText: 'Other events' }).innerText();
    for (const part of ['went to 1955', 'via: moon base, <b>', 'one way']) assert(other.includes(part), other);
    await textStaysText(page, []);
  },

  async flood(page, texts) {
    const isSmall = async () => {
      const elements = await page.locator('*').count();
      assert(elements < 4000, `${elements} elements`);
    };
    const holes = await page.locator('#holes').innerText();
    for (const text of texts) assert(holes.includes(text), holes);
    await isSmall();
    const [first] = await titles(page);
    for (const rows of [200, 300, 300]) {
      await page.locator('#timeline .more', { hasText: 'Show more' }).click();
      assert.equal((await titles(page)).length, rows);
    }
    await isSmall();
    await page.locator('#timeline .more', { hasText: 'Show earlier' }).click();
    assert.equal((await titles(page))[0], first);
    await page.getByLabel('Search').fill('/project/src/file-');
    await page.locator('.entry > summary').click();
    assert.match(await page.locator('.part > summary', { hasText: 'Files read' }).innerText(), /150,000/);
    await isSmall();
    await page.getByLabel('Search').fill('/the-last-one');
    assert.deepEqual(await titles(page), ['true']);
    assert.equal(await page.locator('.happened mark').innerText(), '/the-last-one');
    await isSmall();
    await page.getByLabel('Search').fill('hole');
    assert.deepEqual(await titles(page), ['hole: 7 events lost']);
  },
};

/**
 * Gives a report a kind of event, a rule and fields that the page's script has never heard of.
 * @param {string} file
 */
function addNovelties(file) {
  writeFileSync(file, readFileSync(file, 'utf8').replace(/(?<=type="application\/json">)[^<]+/, (json) => {
    const data = JSON.parse(json);
    const shape = data.shapes.push({ kind: 'time_travel', sort: 'others', tone: 'plain' }) - 1;
    const actor = data.actors.findIndex((/** @type {any} */ it) => it.call && it.pid);
    data.events.push([actor, shape, 0, 'went to 1955', 1, { via: ['moon base', '<b>'], one_way: true }]);
    Object.assign(data.alerts[0], { rule: 'new_rule', fields: { writer: { session: '<b>other</b>' } } });
    return JSON.stringify(data).replaceAll('<', '\\u003c');
  }));
}

const [check, report, ...texts] = process.argv.slice(2);
if (check === 'novelty') addNovelties(report);
await withReport(report, (page) => CHECKS[check](page, texts));
