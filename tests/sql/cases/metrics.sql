CREATE TABLE t AS VALUES ('a', true, 0.9, 1), ('a', false, 0.4, 1), ('a', true, 0.4, 2), ('a', false, 0.1, 1),
    ('b', true, 0.5, 1), ('b', NULL, 0.5, 1), ('b', false, NULL, 1), ('c', NULL, 1.0, 1)

CREATE VIEW s AS SELECT column1 AS g, column2 AS y, column3 AS p, column4 AS w FROM t

SELECT g, auc(y, p), round(logloss(y, p), 6) AS logloss, round(rmse(y, p), 6) AS rmse, round(mae(y, p), 6) AS mae
    FROM s GROUP BY g ORDER BY g
----
g | auc(s.y,s.p) | logloss | rmse | mae
a | 0.875 | 0.409459 | 0.367423 | 0.3
b | NULL | 0.693147 | 0.5 | 0.5
c | NULL | NULL | NULL | NULL

SELECT round(auc(y, p, w), 6) AS auc, round(mae(y, p, w), 6) AS mae FROM s WHERE g = 'a'
----
auc | mae
0.833333 | 0.36

SELECT auc(y, p) FILTER (WHERE p > 5) AS none FROM s
----
none
NULL

SELECT auc(g, p) FROM s
----
error: `auc` takes numbers and booleans, and not Utf8; for a label of text write `y = 'yes'`, and of several outputs name one

SELECT auc(w, p) FROM s
----
error: `auc` has the label 2; give values from 0 to 1

SELECT logloss(y, p * 2) FROM s WHERE p > 0.8
----
error: `logloss` has the probability 1.8; give values from 0 to 1

SELECT rmse(p) FROM s
----
error: `rmse` takes a label, a prediction and perhaps a weight, as in `rmse(y, predict('m', t.*))`

SELECT mae(y, p, -w) FROM s WHERE p > 0.8
----
error: `mae` has the weight -1; give finite ones of 0 or more

CREATE TABLE sales AS SELECT CASE value % 3 WHEN 0 THEN 'north' WHEN 1 THEN 'a/b%' END AS shop, value % 2 AS x,
    (value % 3) * 10 + (value % 2) * 4 AS y, value AS day FROM generate_series(1, 60)

CREATE MODEL m OPTIONS (label 'y', features 'x', rounds 1, eta 1, lambda 0, eval_where 'day > 48') AS SELECT * FROM sales
----
round | split | metric | value
1 | train | rmse | 8.16496580927726
1 | eval | rmse | 8.16496580927726

SELECT * FROM model_evaluate('m', 'sales')
----
metric | value
rmse | 8.16496580927726

SELECT metric, round(value, 4) AS value FROM model_evaluate('m', (SELECT * FROM sales WHERE shop = 'north'), 'mae', 'rmse')
----
metric | value
mae | 10.0
rmse | 10.0

SELECT round(mae(y, predict('m', s.*)), 4) AS mae FROM sales s WHERE shop = 'north'
----
mae
10.0

SELECT * FROM model_evaluate('m', 'SELECT * INTO other FROM sales')
----
error: the rows must be those of one query; give a single `SELECT`

SELECT * FROM model_evaluate('m')
----
error: `model_evaluate` takes a model, a table or a query, and any metrics, as in `model_evaluate('m', 'rows', 'auc')`

CREATE MODEL each OPTIONS (label 'y', drop 'day', rounds 1, eta 1, lambda 0) PARTITION BY shop AS SELECT * FROM sales
----
model | round | split | metric | value
each/shop=__HIVE_DEFAULT_PARTITION__ | 1 | train | rmse | 0.0
each/shop=a%2Fb%25 | 1 | train | rmse | 0.0
each/shop=north | 1 | train | rmse | 0.0

SELECT DISTINCT shop, x, y, predict('each', s.*) AS p FROM sales s ORDER BY y
----
shop | x | y | p
north | 0 | 0 | 0.0
north | 1 | 4 | 4.0
a/b% | 0 | 10 | 10.0
a/b% | 1 | 14 | 14.0
NULL | 0 | 20 | 20.0
NULL | 1 | 24 | 24.0

SELECT predict('each', {shop: 'east', x: 1}) AS unknown, predict('each/shop=north', {x: 1}) AS one
----
unknown | one
NULL | 4.0

SELECT predict('each', {x: 1})
----
error: `predict` with the model `each`: the model needs the column `shop`, which is not among the arguments; choose from `x`

SELECT * FROM model_importance('each')
----
error: `each` has a model for each partition; name one, such as `each/shop=__HIVE_DEFAULT_PARTITION__`

CREATE MODEL each OPTIONS (label 'y') PARTITION BY x AS SELECT * FROM sales
----
error: there is a model `each` already; use `CREATE OR REPLACE MODEL`

CREATE OR REPLACE MODEL each PARTITION BY x, shop OPTIONS (label 'y', rounds 1) AS SELECT * FROM sales WHERE shop = 'north'
----
model | round | split | metric | value
each/x=0/shop=north | 1 | train | rmse | 0.0
each/x=1/shop=north | 1 | train | rmse | 0.0

SHOW MODELS
----
name | objective | label | features | rounds | trees
each/x=0/shop=north | reg:squarederror | y | 1 | 1 | 1
each/x=1/shop=north | reg:squarederror | y | 1 | 1 | 1
m | reg:squarederror | y | 1 | 1 | 1

CREATE MODEL bad OPTIONS (label 'y', objective 'binary:logistic') PARTITION BY shop AS SELECT * FROM sales
----
error: in the partition `shop=__HIVE_DEFAULT_PARTITION__`: the record batches, row 1: the label `y` is `20`, but `binary:logistic` needs labels from 0 to 1; correct the row, or name the label in `categorical` to use its values as class names

CREATE MODEL bad OPTIONS (label 'y') PARTITION BY shoop AS SELECT * FROM sales
----
error: the query has no column `shoop` to partition by; did you mean `shop`?

CREATE MODEL bad OPTIONS (label 'y', eval 'sales') PARTITION BY shop AS SELECT * FROM sales
----
error: the models of partitions take no `eval`; leave it out, and to measure them give `eval_where`

DROP MODEL each

SHOW MODELS
----
name | objective | label | features | rounds | trees
m | reg:squarederror | y | 1 | 1 | 1
