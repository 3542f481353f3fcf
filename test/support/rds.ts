/** The forms in which users of Amazon RDS have reported its own writes. */
export const rdsHeartbeats = [
  'INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1700000000123) ON DUPLICATE KEY UPDATE value = 1700000000123',
  "INSERT INTO mysql.rds_sysinfo(name, value) values ('innodb_txn_key','Tue Nov 14 22:13:20 UTC 2023')",
  "DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key'",
  "INSERT INTO mysql.rds_monitor(name) values ('innodb_txn_key') ON DUPLICATE KEY UPDATE value = 'v'",
  'DELETE FROM mysql.rds_monitor',
];

export const rdsTables = `CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
  CREATE TABLE mysql.rds_sysinfo (name VARCHAR(25), value VARCHAR(50));
  CREATE TABLE mysql.rds_monitor (name VARCHAR(25) PRIMARY KEY, value VARCHAR(50))`;
