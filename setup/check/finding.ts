// What the checks of an install report.

/** One result of a check. All but `ok` come with their fix. */
export interface Finding {
  readonly status: 'ok' | 'warning' | 'error';
  readonly message: string;
  readonly fix?: string;
}
