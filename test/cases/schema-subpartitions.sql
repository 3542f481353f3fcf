-- Subpartitions, list columns and partition comments come back, with every row.
-- once
CREATE TABLE t (id INT, d DATE, PRIMARY KEY (id,d)) PARTITION BY RANGE (YEAR(d)) SUBPARTITION BY HASH (id) SUBPARTITIONS 2 (PARTITION a VALUES LESS THAN (2020) COMMENT 'it''s old', PARTITION `b c` VALUES LESS THAN MAXVALUE);
CREATE TABLE u (r VARCHAR(9), n INT, PRIMARY KEY (r,n)) PARTITION BY LIST COLUMNS (r) (PARTITION p VALUES IN ('é','it''s'), PARTITION q VALUES IN ('日','🙂'));
INSERT INTO t VALUES (1,'2019-01-01'),(2,'2021-01-01'),(3,'2018-01-01'),(4,'2030-01-01');
INSERT INTO u VALUES ('é',1),('it''s',1),('日',1),('🙂',2);
-- then
UPDATE t SET d='2025-01-01' WHERE id=1; UPDATE u SET r='日', n=7 WHERE r='é';
