-- Rows whose generated DECIMAL column is rounded to its scale, under the default sql_mode, restore.
-- once
CREATE TABLE t (id INT PRIMARY KEY, net DECIMAL(10,2), gross DECIMAL(10,2) AS (net * 1.19) STORED);
INSERT INTO t (id,net) VALUES (1,10.00),(2,9.99),(3,0.35);
