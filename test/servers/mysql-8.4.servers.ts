import { describe } from '@jest/globals';
import { testRoundTrips } from './round-trips.ts';

describe('round trips', () => testRoundTrips('mysql-8.4', /^8\.4\./));
