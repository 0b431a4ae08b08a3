// What a service manager must know to keep the server running, whichever manager it is.
export interface Service {
  /** The program, by its absolute path, and its arguments. */
  readonly command: readonly string[];
  readonly environment: Readonly<Record<string, string>>;
  readonly user: string;
  /** Folders whose file systems must be mounted first. */
  readonly folders: readonly string[];
  readonly logFile: string;
  readonly ramBytes: number;
}

/** How long a stopping server may go on with its open requests. One answer can take this long. */
export const DRAIN_SECONDS = 3600;
export const RESTART_SECONDS = 10;
