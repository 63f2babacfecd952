// What data.rs writes, and what model.js makes of it. Times are microseconds since 1970.

interface Data {
  version: string;
  start: number;
  sessions: Session[];
  /** Worst first. */
  alerts: Alert[];
  actors: Actor[];
  shapes: Shape[];
  events: [actor: number, shape: number, sinceStart: number, text: string, count: number, fields: Fields][];
  files: { project: string | null; inside: ChangedFile[]; outside: ChangedFile[]; isCut: boolean };
  budget: Record<string, { kept: number; leftOut: number }>;
}

interface ChangedFile {
  path: string;
  change: string;
  calls: string[];
  diff: string | null;
}

interface Session {
  id: string | null;
  sandbox: string;
  sandboxId: string;
  node: string;
  image: string | null;
  pod: string | null;
  first: number;
  last: number;
  hasEnded: boolean;
  adopted: number | null;
  events: number;
  lost: number;
  removed: number;
}

interface Cause {
  /** A place in `sessions`, or null for a session that is not in this report. */
  session: number | null;
  call: { id: string; tool: string; method: string } | null;
  candidates: string[];
  origin?: string | null;
}

interface Actor extends Cause {
  pid: number | null;
  process: string | null;
  exe: string | null;
  plumbing: boolean;
  /** Its program and pid, once a search has needed them. */
  name?: string;
}

/** What a record says beyond its text. */
type Fields = Record<string, unknown>;

type Tone = 'plain' | 'quiet' | 'failed' | 'denied' | 'would-deny';

interface Shape {
  kind: string;
  sort: string;
  tone: Tone;
}

interface Alert extends Cause {
  id: string;
  time: number;
  rule: string;
  severity: string;
  summary: string;
  blocked: boolean;
  count: number;
  steps: Step[];
  fields: Fields;
}

interface Step {
  actor: Actor;
  sessionId: string | null;
  sandbox: string;
  time: number;
  kind: string;
  tone: Tone;
  text: string;
  fields: Fields;
}

/** One event. */
interface Action {
  actor: Actor;
  shape: Shape;
  time: number;
  text: string;
  count: number;
  fields: Fields;
}

/** A line of the timeline: a call, or a group of what no single call explains. */
interface Entry {
  cause: Cause;
  /** Its part of the page's address. */
  anchor: string;
  /** Something that it started went on after its result. */
  isLate: boolean;
  /** How many of its changed files are outside the project. */
  elsewhere: number;
  time: number;
  label: string;
  title: string;
  asked?: Action;
  result?: Action;
  actions: Action[];
  alerts: Alert[];
  /** Whether the policy stopped anything, as opposed to only saying that it would. */
  wasDenied: boolean;
  /** The kinds of its events that are no process, file, host or call. */
  oddKinds: Set<string>;
  /** How many of each thing that a filter can ask for. */
  tally: Record<Trait, number>;
}

type Trait = 'alerts' | 'denied' | 'failed' | 'changes' | 'hosts' | 'uncalled';

interface Model {
  data: Data;
  entries: Entry[];
  entryOf(cause: Cause): Entry | undefined;
  callOf(id: string): Entry | undefined;
}
