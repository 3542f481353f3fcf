-- events.binlog is the file that a fresh MySQL 8.4 writes between the two FLUSHes, with its default settings.
SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', timestamp = 1700000000;
CREATE DATABASE shop;
USE shop;
CREATE TABLE numbers (
  a TINYINT, b SMALLINT UNSIGNED, c MEDIUMINT, d INT UNSIGNED, e BIGINT, f BIGINT UNSIGNED,
  g DECIMAL(5,2), h DECIMAL(30,10), i FLOAT, j DOUBLE, k BIT(12), l YEAR
);
CREATE TABLE times (a DATE, b DATETIME, c DATETIME(3), d TIMESTAMP(6) NULL, e TIME, f TIME(1), g TIME(6));
CREATE TABLE strings (
  a CHAR(3), b CHAR(100), c VARCHAR(10), d VARCHAR(300), e BINARY(4), f MEDIUMBLOB, g ENUM('x','y'), h SET('p','q'),
  i POINT, j INT
) CHARSET utf8mb4;
CREATE TABLE whole (id INT PRIMARY KEY, note VARCHAR(10), n INT) CHARSET utf8mb4;
CREATE TABLE minimal LIKE whole;
CREATE TABLE packed LIKE whole;
CREATE TABLE partial (id INT PRIMARY KEY, doc JSON, n INT);
FLUSH BINARY LOGS;

INSERT INTO numbers VALUES
  (-128, 65535, -8388608, 4294967295, -9223372036854775808, 18446744073709551615,
   -999.99, -12345678901234567890.0123456789, -1.5, 1e300, 4095, 2155),
  (127, 0, 8388607, 0, 9223372036854775807, 0, 0.05, 1000000000.5, 0.25, -0e0, 256, 0);
INSERT INTO times VALUES
  ('9999-12-31', '1000-01-01 23:59:59', '2024-02-29 01:02:03.045', '2038-01-19 03:14:07.000009',
   '-838:59:59', '-00:00:00.5', '12:34:56.000789'),
  (0, 0, '2020-00-00', 0, '838:59:59', '00:00:01.1', '-01:00:00.000001');
INSERT INTO strings VALUES ('é', 'wide', '', REPEAT('z', 300), x'0100', x'00FF', 'y', 'p,q', POINT(1, 2), 7);

INSERT INTO whole VALUES (1, 'a', NULL), (2, NULL, 20);
UPDATE whole SET note = 'b' WHERE id = 1;
UPDATE whole SET id = 3, n = NULL WHERE id = 2;
DELETE FROM whole WHERE id = 1;

SET binlog_row_image = MINIMAL;
INSERT INTO minimal (id, n) VALUES (1, 10);
UPDATE minimal SET n = 11;
DELETE FROM minimal;
SET binlog_row_image = FULL;

SET binlog_row_value_options = PARTIAL_JSON;
INSERT INTO partial VALUES (1, JSON_OBJECT('a', 1, 'b', REPEAT('x', 50)), 10), (2, JSON_OBJECT('a', 1, 'b', REPEAT('y', 50)), 20);
UPDATE partial SET doc = JSON_SET(doc, '$.a', 2), n = n + 1;
SET binlog_row_value_options = '';

-- Over 128 KiB of events, so that some straddle two of zstd's blocks.
SET binlog_transaction_compression = ON;
INSERT INTO packed WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
  SELECT i, 'same', i * 2 FROM n;
ALTER TABLE packed ADD filler TEXT;
UPDATE packed SET filler = REPEAT('f', 3000), n = 0;
SET binlog_transaction_compression = OFF;

SET auto_increment_increment = 2, sql_mode = 'NO_BACKSLASH_ESCAPES';
ALTER TABLE whole COMMENT 'é\';
SET NAMES latin1, auto_increment_increment = 1, sql_mode = '';
ALTER TABLE whole COMMENT 'é';
TRUNCATE shop.minimal;
FLUSH BINARY LOGS;
