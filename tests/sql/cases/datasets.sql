SELECT * FROM dataset('$DIR/sales')
----
day | wait | shop | price | sold | rain
2024-01-31T00:00:00 | PT90S | north | 1.5 | true | NULL
2024-02-01T00:00:00 | NULL | NULL | NULL | false | NULL
NULL | NULL | south | 4.0 | NULL | 0.0
NULL | NULL | north | 2.5 | NULL | 7.0

CREATE EXTERNAL TABLE sales STORED AS DATASET LOCATION '$DIR/sales';
DESCRIBE sales
----
column_name | data_type | is_nullable
day | Timestamp(µs) | YES
wait | Duration(µs) | YES
shop | Utf8 | YES
price | Float64 | YES
sold | Boolean | YES
rain | Float64 | YES

SELECT count(*) AS n FROM sales
----
n
4

SELECT shop, sum(price) AS total FROM sales WHERE shop IS NOT NULL GROUP BY shop ORDER BY shop
----
shop | total
north | 4.0
south | 4.0

SELECT rain FROM sales LIMIT 1
----
rain
NULL

SELECT * FROM dataset('$DIR/sparse')
----
label | f2 | f7
1.0 | 5.0 | NULL
0.0 | NULL | 1.0

SELECT * FROM dataset('$DIR')
----
error: $DIR is not a dataset; make one with `arrowwood dataset append`

SELECT * FROM dataset()
----
error: the first argument of `dataset` must be a folder and no other, in single quotes

CREATE EXTERNAL TABLE other (x int) STORED AS DATASET LOCATION '$DIR/sales'
----
error: a dataset knows its own columns and files; give only `LOCATION`, with one folder

-- Codes keep their zeros, and ids their digits.
SELECT * FROM dataset('$DIR/codes')
----
zip | id
00501 | 9007199254740993
99999 | NULL
