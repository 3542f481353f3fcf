-- Eight rows, (o,á,1) among them: a server can take two keys for one if they differ only by an accent.
CREATE TABLE t (a VARCHAR(6), b VARCHAR(6), v INT, PRIMARY KEY (a, b)) COLLATE utf8mb4_bin;
INSERT INTO t VALUES ('o','a',1),('o','e',2),('p','a',3),('o','b',4),('o','c',5),('o','d',6),('o','f',7),('o','g',8);
-- then
UPDATE t SET b='á' WHERE v=1;
