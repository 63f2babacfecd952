// `announce.js` is put in front of each harness's own file.
declare function announce(harness: string, payload: object): Promise<{ refusal?: string; note?: string }>;
