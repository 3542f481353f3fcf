import { describe } from '@jest/globals';
import { testModelOn } from '../model/seeds.ts';
import { testRoundTrips } from './round-trips.ts';
import { testSeals } from './seals.ts';

const addresses = `CREATE TABLE t (id UUID PRIMARY KEY, a INET6, b INET4);
  INSERT INTO t SELECT UUID(), CONCAT('2001:db8::', HEX(seq)), IF(seq % 2, '10.0.0.1', NULL) FROM seq_1_to_300;
  CREATE TABLE u (a INET6 PRIMARY KEY); INSERT INTO u VALUES ('::'), ('::1'), ('::ffff:10.0.0.1'), ('fe80::1')`;

describe('round trips', () =>
  testRoundTrips('mariadb', /MariaDB/, [{ name: 'UUID and INET6', setup: addresses, globals: [] }]));
describe('seals', () => testSeals('mariadb', ['--log-bin=binlog', '--binlog-format=ROW', '--max-allowed-packet=64M']));
describe('the model', () => testModelOn('mariadb', ['--log-bin=binlog']));
