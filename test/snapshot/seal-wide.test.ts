import { useOwnSource } from '../support/sealing.ts';
import { testWideSeals } from '../support/wide-seal.ts';

testWideSeals(useOwnSource());
