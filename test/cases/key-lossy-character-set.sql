-- 4 rows, each once and with its own bytes, although three of the keys are one character in Unicode.
CREATE TABLE t (k VARCHAR(4) CHARSET cp932 COLLATE cp932_bin PRIMARY KEY, v VARCHAR(4) CHARSET cp932);
INSERT INTO t VALUES (x'81E6',x'879A'),(x'879A',x'82A0'),(x'FA5B',NULL),('a',x'8790');
-- then
UPDATE t SET v='b' WHERE k=_cp932 x'879A';
