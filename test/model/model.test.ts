import { borrowMysql } from '../support/mysql.ts';
import { testModel } from './seeds.ts';

testModel(borrowMysql);
