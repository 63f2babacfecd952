// Takes the README's picture of the demo's report. `cargo xtask screenshot` runs: node screenshot.mjs SANDWATCH PNG

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';

import { inFolder, withReport } from './browser.mjs';

const [sandwatch, path] = process.argv.slice(2);
await inFolder(async (cwd) => {
  // From a private folder the demo copies itself to its own, so that is the only path to hide.
  const copy = join(cwd, 'sandwatch');
  copyFileSync(sandwatch, copy);
  execFileSync(copy, ['demo', '--report', 'sandwatch-demo.html'], { cwd, stdio: 'pipe' });
  await withReport(join(cwd, 'sandwatch-demo.html'), async (page) => {
    await page.setViewportSize({ width: 1100, height: 600 });
    await page.locator('.alert > summary').first().click();
    await page.locator('.step a').last().click();
    for (const hasText of ['Alerts', 'Files read']) await page.locator('.part > summary', { hasText }).click();
    await page.mouse.move(0, 0);
    await page.evaluate(() => {
      const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
      for (let text = texts.nextNode(); text; text = texts.nextNode()) {
        text.nodeValue = (text.nodeValue ?? '').replace(/\/tmp\/sandwatch-demo-\w+/g, '/demo').replace(/· node \S+/, '· node example');
      }
      if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
      scrollTo(0, 0);
    });
    assert.doesNotMatch(await page.locator('body').innerText(), /(?<!\/demo)\/(tmp|home|root)\//);
    await page.screenshot({ path, fullPage: true });
  });
});
