// Times the report of a real session of over 100,000 events. `cargo xtask bench report` runs: node measure.mjs SANDWATCH

import { execFileSync } from 'node:child_process';
import { chmodSync, statSync } from 'node:fs';
import { join } from 'node:path';

import { inFolder, withReport } from './browser.mjs';

/** 500 calls that read 100 files each, then one that reads 50,000, in bursts that a busy monitor keeps up with. */
const HARNESS = String.raw`
exec 3>>calls.jsonl
call() {
  printf '{"type":"call","id":"c%s","time":%s,"session":"s","tool":"shell","input":{"command":"%s"}}\n' $1 $EPOCHREALTIME "$2" >&3
  bash -c "$2" 3>&-
  printf '{"type":"result","id":"c%s","time":%s}\n' $1 $EPOCHREALTIME >&3
}
for n in {1..500}; do call $n "cat src/$n/*"; done
call 501 'for folder in src/*; do cat $folder/*; sleep 0.02; done'`;
const ROUNDS = 5;

/** @param {number[]} times */
const median = (times) => `${Math.round(times.toSorted((one, other) => one - other)[times.length >> 1])} ms`;

/**
 * In the page: from an action to the end of the frame that shows it.
 * @param {[string, string?]} action What to type into, and the text; or what to click.
 * @returns {Promise<number>}
 */
async function timed([selector, text]) {
  const target = /** @type {HTMLInputElement} */ (document.querySelector(selector));
  const start = performance.now();
  if (text === undefined) {
    await new Promise((resolve) => {
      target.parentElement?.addEventListener('toggle', resolve);
      target.click();
    });
  } else {
    target.value = text;
    target.dispatchEvent(new Event('input'));
  }
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}

await inFolder(async (cwd) => {
  /** @type {(program: string, ...args: string[]) => string} */
  const run = (program, ...args) => execFileSync(program, args, { cwd, stdio: 'pipe', encoding: 'utf8', maxBuffer: 1 << 26 });
  /** @type {(command: string, ...args: string[]) => string} */
  const sandwatch = (command, ...args) => run(process.argv[2], command, '--state-dir', 'state', ...args);
  chmodSync(cwd, 0o755);
  run('bash', '-ec', 'umask 022; for n in {1..500}; do mkdir -p src/$n; touch src/$n/file-{1..100}.rs; done');
  run('install', '-o', 'nobody', '/dev/null', 'calls.jsonl');
  sandwatch('run', '--user', 'nobody', '--tool-log', 'calls.jsonl', '--', 'bash', '-c', HARNESS);
  const { events, calls, lost } = JSON.parse(sandwatch('sessions', '--json'));

  const began = performance.now();
  sandwatch('report', '-o', 'report.html');
  const [took, file] = [performance.now() - began, join(cwd, 'report.html')];
  console.log(`${events} events, ${calls} calls, ${lost} lost`);
  console.log(`write: ${Math.round(took)} ms, ${(statSync(file).size / 1e6).toFixed(1)} MB`);

  await withReport(file, async (page) => {
    /** @type {Record<string, number[]>} */
    const times = { load: [], 'search every event': [], 'open the largest call': [] };
    for (let round = 0; round < ROUNDS; round += 1) {
      await page.reload();
      times.load.push(await page.evaluate(() => new Promise((resolve) => {
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
      })));
      times['search every event'].push(await page.evaluate(timed, /** @type {[string, string]} */ (['#search', 'no such text'])));
      await page.getByLabel('Search').fill('for folder in');
      times['open the largest call'].push(await page.evaluate(timed, /** @type {[string]} */ (['li:last-child > .entry > summary'])));
    }
    for (const [name, all] of Object.entries(times)) console.log(`${name}: ${median(all)}`);
  });
});
