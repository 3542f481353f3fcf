-- The demo's shop: 500,000 orders under a ULID key, with their customers and products. Deterministic.
SET SESSION sql_log_bin = 0, cte_max_recursion_depth = 1000, time_zone = '+00:00';
CREATE DATABASE shop CHARACTER SET utf8mb4;
USE shop;

CREATE TABLE products (id SMALLINT UNSIGNED PRIMARY KEY, name VARCHAR(40) NOT NULL, price DECIMAL(8,2) NOT NULL);
INSERT INTO products
WITH RECURSIVE s(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 999)
SELECT n, CONCAT(ELT(1 + n % 4, 'Kettle', 'Lamp', 'Chair', 'Rug'), ' no. ', n), 5 + CRC32(n) % 20000 / 100 FROM s;

CREATE TABLE customers (id INT PRIMARY KEY, email VARCHAR(80) NOT NULL, country CHAR(2) NOT NULL, joined DATE NOT NULL);
INSERT INTO customers
SELECT i, CONCAT('customer', i, '@example.com'), ELT(1 + CRC32(i) % 5, 'BR', 'DE', 'IN', 'JP', 'US'),
  DATE '2020-01-01' + INTERVAL i % 1400 DAY
FROM (SELECT a.id * 1000 + b.id AS i FROM products a, products b WHERE a.id < 20 ORDER BY i) numbers;

CREATE TABLE orders (
  id CHAR(26) PRIMARY KEY,
  customer_id INT NOT NULL,
  product_id SMALLINT UNSIGNED NOT NULL,
  total DECIMAL(10,2) NOT NULL,
  status ENUM('new', 'paid', 'shipped', 'returned') NOT NULL,
  placed_at TIMESTAMP(3) NOT NULL
);
-- A ULID is 48 bits of milliseconds and 80 random bits, in base 32 without I, L, O and U.
INSERT INTO orders
SELECT REPLACE(REPLACE(REPLACE(REPLACE(
    CONCAT(LPAD(CONV(1704067200000 + i * 60000, 10, 32), 10, '0'), UPPER(LEFT(SHA2(i, 256), 16))),
    'I', 'W'), 'L', 'X'), 'O', 'Y'), 'U', 'Z') AS ulid,
  CRC32(i) % 20000, product, price * (1 + i % 3), 1 + CRC32(-i) % 4, TIMESTAMP '2024-01-01 00:00:00' + INTERVAL i MINUTE
FROM (SELECT a.id * 1000 + b.id AS i, b.id AS product, b.price FROM products a, products b WHERE a.id < 500) numbers
ORDER BY ulid;
ANALYZE TABLE products, customers, orders;
