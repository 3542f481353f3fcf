import { describe } from '@jest/globals';
import { testModelOn } from '../model/seeds.ts';
import { testRoundTrips } from './round-trips.ts';
import { testSeals } from './seals.ts';

const vectors = `CREATE TABLE t (id INT PRIMARY KEY, v VECTOR(3));
  INSERT INTO t VALUES (1, STRING_TO_VECTOR('[1.5, -0, 3e38]')), (2, NULL)`;

describe('round trips', () => testRoundTrips('mysql-9', /^9\./, [{ name: 'VECTOR', setup: vectors, globals: [] }]));
describe('seals', () => testSeals('mysql-9', ['--gtid-mode=ON', '--enforce-gtid-consistency']));
describe('the model', () => testModelOn('mysql-9', ['--gtid-mode=ON', '--enforce-gtid-consistency']));
