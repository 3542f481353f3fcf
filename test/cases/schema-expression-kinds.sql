-- Expressions, labels and defaults that SHOW CREATE TABLE prints loosely all work as they did.
-- check: INSERT INTO t (id) VALUES (9); SELECT HEX(g), f + 0e0, HEX(tx), m + 0, HEX(m), s + 0 FROM t WHERE id = 9
CREATE TABLE t (id INT PRIMARY KEY, g VARCHAR(9) AS (CONCAT(id, _latin1 x'B0')), f FLOAT NOT NULL DEFAULT 1.0000001,
  tx TEXT DEFAULT ('🙂é') COMMENT 'a DEFAULT (b)', m ENUM('x', '👍', 'it''s 👎') NOT NULL DEFAULT '👍', s SET('🍎', 'b', '🍐'),
  KEY k ((CONCAT(id, '🙂'))));
INSERT INTO t (id, m, s) VALUES (1, 3, 7), (2, 2, 2), (3, 1, NULL), (4, 3, 0);
