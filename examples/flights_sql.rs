//! Joins flights to the weather, trains on the first three weeks, and scores the rest.
//!
//! `cargo run --features datafusion --example flights_sql`

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

const PREPARE: &str = "
    CREATE EXTERNAL TABLE schedule STORED AS PARQUET LOCATION 'examples/schedule.parquet';
    CREATE EXTERNAL TABLE weather STORED AS PARQUET LOCATION 'examples/weather.parquet';
    CREATE VIEW flights AS
        SELECT s.* EXCLUDE (time_hour, arr_delay), w.* EXCLUDE (origin, time_hour), s.arr_delay > 15 AS late
        FROM schedule s LEFT JOIN weather w ON s.origin = w.origin AND s.time_hour = w.time_hour;
    CREATE MODEL delay OPTIONS (
        label 'late', drop 'day', max_depth 4, eta 0.1, rounds 200, eval_metric ('auc', 'logloss'),
        eval (SELECT * FROM flights WHERE day > 21), early_stopping 10
    ) AS SELECT * FROM flights WHERE day <= 21";

const REPORTS: [&str; 2] = [
    "SELECT feature, total_gain FROM model_importance('delay') ORDER BY total_gain DESC LIMIT 5",
    "SELECT origin, count(*) AS flights, avg(predict('delay', f.*)) AS expected, avg(late::int) AS actual
     FROM flights f WHERE day > 21 GROUP BY origin ORDER BY origin",
];

fn main() -> Result<()> {
    // One limit covers the join and the training.
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(512 << 20, 1.0).build_arc()?;
    let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
    arrowwood::sql::register(&ctx);
    tokio::runtime::Runtime::new()?.block_on(async {
        arrowwood::sql(&ctx, PREPARE).await?.show().await?;
        for query in REPORTS {
            ctx.sql(query).await?.show().await?;
        }
        Ok(())
    })
}
