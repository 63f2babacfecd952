// Opens a report in the system's Chromium, and notes all that the page must never do.

import assert from 'node:assert/strict';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { networkInterfaces } from 'node:os';
import { delimiter, join } from 'node:path';
import { pathToFileURL } from 'node:url';

/** @typedef {import('playwright-core').Page} Page */

/** Where xtask installs the packages. */
const INSTALLED = '/var/tmp/sandwatch-dev/browser/';
/** @type {import('playwright-core')} */
const { chromium } = createRequire(INSTALLED)('playwright-core');

/**
 * Fails if, during `work`, the page requests anything, opens a dialog or a window, throws, or breaks its own policy.
 * @param {string} file
 * @param {(page: Page) => Promise<void>} work
 */
export async function withReport(file, work) {
  const executablePath = (process.env.PATH ?? '').split(delimiter).map((it) => join(it, 'chromium')).find(existsSync);
  assert(executablePath, 'chromium is not on PATH');
  assert(Object.keys(networkInterfaces()).every((name) => name === 'lo'), 'this needs a network namespace with no uplink');
  const args = ['--disable-background-networking', '--disable-component-update', '--disable-gpu', '--disable-lcd-text', '--disable-quic'];
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, colorScheme: 'light' });
    page.setDefaultTimeout(120_000);
    const url = pathToFileURL(file).href;
    /** @type {string[]} */
    const faults = [];
    page.on('request', (request) => request.url().split('#')[0] === url || faults.push(`request: ${request.url()}`));
    page.on('dialog', (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on('popup', () => faults.push('a new window'));
    page.on('pageerror', (error) => faults.push(`error: ${error.stack}`));
    page.on('console', (message) => faults.push(`console: ${message.text()}`));
    await page.goto(url);
    assert.deepEqual(faults, []);
    await work(page);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

/**
 * Does `work` in a new private folder, and removes that.
 * @param {(folder: string) => Promise<void>} work
 */
export async function inFolder(work) {
  const folder = mkdtempSync('/tmp/sandwatch-report-');
  try {
    await work(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
