// The parts of the API's bodies that the console reads. `docs/openapi.json` has the rest.

export type Permission = "read" | "preview" | "publish" | "secrets" | "admin";

export type Scope =
  | "admin"
  | { site: string }
  | { sites: { names: string[]; scopes: Permission[] } }
  | { join: string };

export interface Token {
  id: string;
  name: string;
  scope: Scope;
  created_at: number;
  expires_at: number | null;
}

export interface CreatedToken {
  token: Token;
  secret: string;
}

export interface Site {
  name: string;
  url: string;
  domains: string[];
  published: string | null;
  previous: string | null;
  created_at: number;
}

export interface Deploy {
  id: string;
  site: string;
  state: "uploading" | "ready" | "published";
  preview_url: string;
  closed: boolean;
  context: string;
  message: string;
  commit: string | null;
  branch: string | null;
  alias_url: string | null;
  files: number;
  functions: number;
  serverless: { name: string; paths: string[]; schedule: string | null }[];
  publishing: boolean;
  failure: string | null;
  canary: Canary | null;
  created_at: number;
}

export interface Canary {
  from: string;
  state: "running" | "published" | "withdrawn";
  steps: number[];
  share: number;
  old: CanarySide;
  new: CanarySide;
  failure: string | null;
  events: RolloutEvent[];
}

export interface CanarySide {
  requests: number;
  failed: number;
}

export interface RolloutEvent {
  at: number;
  text: string;
}

export interface Form {
  name: string;
  submissions: number;
}

export interface Submission {
  id: string;
  created_at: number;
  context: string;
  fields: { name: string; value: string }[];
  files: { field: string; name: string }[];
}

export interface Served {
  lagging: string[];
}

export interface LogEntry {
  at: number;
  level: "debug" | "info" | "warn" | "error";
  source: "function" | "platform";
  function: string | null;
  request: string | null;
  deploy: string | null;
  message: string;
  dropped: number;
}

export interface LogPage {
  entries: LogEntry[];
  cursor: string;
  more: boolean;
  missed: number;
}

export interface Traffic {
  at: number;
  requests: number;
  statuses: Record<"1xx" | "2xx" | "3xx" | "4xx" | "5xx", number>;
  site_errors: number;
  platform_errors: number;
  cache_hits: number;
  cache_misses: number;
  starts: Record<"warm" | "thawed" | "restored" | "pooled" | "booted", number>;
  latency: Record<"p50_ms" | "p95_ms" | "p99_ms", number> | null;
}

export interface Stats {
  step_ms: number;
  points: Traffic[];
  total: Traffic;
}

export interface ClusterNode {
  id: string;
  region: string;
  fleet: string;
  endpoint: string;
  isolation: "firecracker" | "process" | null;
  state: "ready" | "standby" | "silent" | "draining" | "decommissioned";
  load: { requests: number; instances: number };
  seen_at: number;
}

export interface DownNode {
  id: string;
  role: "edge" | "agent";
  seen_at: number;
  stopped: boolean;
}

export interface Cluster {
  nodes: ClusterNode[];
  edges: { id: string; region: string; endpoint: string; lagging_since: number | null }[];
  down: DownNode[];
  protecting: boolean;
}

export interface Breaker {
  node: string;
  symptom: string | null;
  ejected: boolean;
  throttled: number;
}

export interface Placement {
  breakers: { edge: string; nodes: Breaker[] }[];
  services: { site: string; deploy: string; rate: number; nodes: string[] }[];
}

export type Phase =
  | "starting"
  | "joining"
  | "checking"
  | "warming"
  | "shifting"
  | "watching"
  | "draining"
  | "stopping"
  | "done"
  | "rolled_back";

export interface Rollout {
  id: number;
  from: string;
  to: string;
  release: string | null;
  phase: Phase;
  share: number;
  failure: string | null;
  events: RolloutEvent[];
}

export interface Fleets {
  traffic: Record<string, number>;
  nodes: ClusterNode[];
  rollout: Rollout | null;
}

export interface Finding {
  name: string;
  message: string;
}
