// The prediction that commands print: for this machine, or for one of the sizes that the user gives.
import { describeHardware, type GivenSizes } from './hardware.js';
import { predict, type Prediction, type PredictionInput } from './prediction.js';

export { TYPICAL_SSD_RATE, type Prediction } from './prediction.js';

export async function predictFor(order: Omit<PredictionInput, 'hardware'> & GivenSizes): Promise<Prediction> {
  return predict({ ...order, hardware: await describeHardware(order) });
}
