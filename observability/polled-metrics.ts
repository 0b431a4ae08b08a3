// Prometheus counters and gauges whose values are read when they are scraped.
import { Counter, Gauge, type Registry } from 'prom-client';

export type Labels = Readonly<Record<string, string>>;

/** One value, or one for each set of labels. Values with the same labels add up. */
export type Reading = number | readonly (readonly [Labels, number])[];

export interface PolledMetric {
  readonly name: string;
  readonly help: string;
  readonly labelNames?: readonly string[];
  readonly read: () => Reading;
}

/** As Prometheus names them, a metric that ends in `_total` is a counter, and any other a gauge. */
export function addPolledMetrics(registry: Registry, metrics: readonly PolledMetric[]): void {
  for (const { name, help, labelNames = [], read } of metrics) {
    const options = { name, help, labelNames, registers: [registry], collect };
    const metric = name.endsWith('_total') ? new Counter(options) : new Gauge(options);

    function collect(): void {
      const reading = read();
      metric.reset();
      if (typeof reading === 'number') metric.inc(reading);
      else for (const [labels, value] of reading) metric.inc(labels, value);
    }
  }
}
