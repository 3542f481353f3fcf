-- A table that is dropped and made again by CREATE TABLE ... SELECT holds its new rows.
-- once
CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE u (id INT PRIMARY KEY, v INT);
INSERT INTO t VALUES (1,1),(2,2),(3,3); INSERT INTO u VALUES (7,7),(8,8);
-- then
DROP TABLE u; CREATE TABLE u (id INT PRIMARY KEY, v INT) SELECT id, v*10 v FROM t; CREATE TABLE w SELECT * FROM t; UPDATE t SET v=0 WHERE id=1;
