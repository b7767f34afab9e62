# Every kind of callable, and the operators that only Airflow can run.
metadata:
  title: "Shop takings"
  owner: "finance-data@example.com"
  email: "finance-data@example.com"
  version: "2.1.0"
  jira: "FIN-31"
  developer_name: "takings"

dag:
  dag_id: "shop_takings"
  description: "Adds up what the tills took on each working day."
  schedule: "0 6 * * 1-5"
  start_date: "2026-01-01"
  timezone: "America/New_York"
  catchup: false
  dagrun_timeout: 7200
  tags: ["domain:finance", "team:data"]
  sla_miss_callback: "acme.finance.alerts.sla.running_late"

gcp:
  project_id: "example-warehouse"
  location: "US"

default_args:
  retries: 2
  retry_delay: 120
  email: ["finance-data@example.com"]
  email_on_failure: true
  on_failure_callback: "acme.finance.callbacks.notifications.notify_failure"
  on_success_callback: "acme.finance.callbacks.notifications.notify_success"
  on_retry_callback: "acme.finance.callbacks.notifications.log_retry"

tasks:
  - task_id: "start"
    operator: EmptyOperator

  - task_id: "wait_for_tills"
    operator: ExternalTaskSensor
    external_dag_id: "till_uploads"
    external_task_id: "all_received"
    timeout: 21600
    mode: "reschedule"
    poke_interval: 300
    execution_date_fn: "acme.finance.scheduling.lookback.last_working_day"

  - task_id: "check_columns"
    operator: PythonOperator
    python_callable: "acme.finance.checks.columns.check"
    op_kwargs:
      dataset: "tills"
      table: "receipts"

  - task_id: "stage"
    operator: BigQueryInsertJobOperator
    sql: "sql/stage.sql"

  - task_id: "add_up"
    operator: BigQueryInsertJobOperator
    sql: "sql/add_up.sql"
    location: "EU"

  - task_id: "check_rows"
    operator: PythonOperator
    python_callable: "acme.finance.checks.rows.check"
    op_kwargs:
      table: "takings"
      at_least: 1000

  - task_id: "publish"
    operator: BigQueryInsertJobOperator
    sql: "sql/publish.sql"
    retries: 3
    on_failure_callback: "acme.finance.alerts.pager.wake_someone"

  - task_id: "convert"
    operator: PythonOperator
    python_callable: "acme.finance.currency.to_dollars"

  - task_id: "end"
    operator: EmptyOperator

dependencies:
  - "start >> wait_for_tills >> check_columns"
  - "check_columns >> stage >> add_up"
  - "add_up >> check_rows >> publish"
  - "publish >> convert >> end"
