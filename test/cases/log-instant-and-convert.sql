-- Instant column changes that cancel out, and a change of character set, reach the refresh.
-- once
CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 5); CREATE TABLE u (k VARCHAR(9) PRIMARY KEY, v TEXT) CHARSET latin1;
INSERT INTO t VALUES (1,1),(2,2),(3,3); INSERT INTO u VALUES ('é','ü'),('z','ß'),('a','a');
-- then
ALTER TABLE t ADD pre INT FIRST, ALGORITHM=INSTANT; UPDATE t SET pre=9 WHERE id=2; ALTER TABLE t DROP pre, DROP v, ALGORITHM=INSTANT; ALTER TABLE t ADD v INT DEFAULT 5, ALGORITHM=INSTANT;
UPDATE u SET v='ö' WHERE k='é'; ALTER TABLE u CONVERT TO CHARACTER SET utf8mb4; INSERT INTO u VALUES ('日','x');
