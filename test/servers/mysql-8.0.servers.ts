import { describe } from '@jest/globals';
import { testModelOn } from '../model/seeds.ts';
import { testRoundTrips } from './round-trips.ts';
import { testSeals } from './seals.ts';

describe('round trips', () => testRoundTrips('mysql-8.0', /^8\.0\./));
describe('seals', () => testSeals('mysql-8.0'));
describe('the model', () => testModelOn('mysql-8.0'));
