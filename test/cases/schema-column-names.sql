-- Columns whose names hold dots or spaces, differ by an accent, or mean something to JavaScript keep their own values.
-- once
CREATE TABLE t (`a.b` INT PRIMARY KEY, `a b` INT, `__proto__` INT, `constructor` INT, `e` INT, `é` INT, `@v1` JSON, `_rowid` INT, `?` INT, `0` INT);
INSERT INTO t VALUES (1,2,3,4,5,6,'7',8,9,10),(2,3,4,5,6,7,'[8]',9,10,11),(3,0,0,0,0,0,NULL,0,0,0);
-- then
UPDATE t SET `é`=66 WHERE `a.b`=1;
