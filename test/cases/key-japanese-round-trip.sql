-- Bytes that do not survive a trip through Unicode stay as they are, in keys and in values.
-- once
CREATE TABLE t (k VARCHAR(4) CHARACTER SET cp932 COLLATE cp932_bin PRIMARY KEY, s VARCHAR(4) CHARACTER SET sjis, g VARCHAR(4) CHARACTER SET gbk, a VARCHAR(4) CHARACTER SET ascii, u VARCHAR(4), b VARCHAR(4) CHARACTER SET big5);
SET sql_mode='';
INSERT INTO t VALUES (x'81E0',x'815F',x'A140',x'E9',x'EDA080',x'A2CC'),(x'8790',x'5C',x'BF5C',x'41',x'41',x'A451'),(x'ED40',x'955C',x'AAA1',x'FF',x'EFBFBD',x'B35C'),(x'FA5C',x'FBFC',NULL,NULL,NULL,NULL),(x'955C',x'8740',x'41',x'80',x'EDB080',x'F9D6');
-- then
UPDATE t SET s=x'F040' WHERE k=x'8790'; DELETE FROM t WHERE k=x'FA5C'; INSERT INTO t (k) VALUES (x'FA54'),(x'81CA'),(x'EEF9');
