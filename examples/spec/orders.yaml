# yaml-language-server: $schema=../../docs/spec.schema.json
#
# Run it here:       tailrace run examples/spec/orders.yaml
# Or write its DAG:  tailrace compile airflow examples/spec/orders.yaml -o dags

metadata:
  title: Daily orders
  owner: data-engineering
  version: 1.0

variables:
  BUSY_DAY: 100

dag:
  dag_id: daily_orders
  schedule: "0 6 * * *"
  start_date: 2026-01-01
  timezone: Europe/Lisbon
  catchup: false
  params:
    orders: 120

default_args:
  retries: 2
  retry_delay: 1
  on_retry_callback: shop.alerts.note_retry
  on_failure_callback: shop.alerts.page

tasks:
  - task_id: count
    operator: PythonOperator
    python_callable: shop.orders.count

  - task_id: choose
    operator: BranchPythonOperator
    python_callable: shop.orders.choose
    op_kwargs:
      threshold: ${VAR__BUSY_DAY__VAR}

  - group_id: busy
    tasks:
      - task_id: restock
        operator: BashOperator
        bash_command: echo "Restocking after $ORDERS orders on {{ ds }}"
        env:
          ORDERS: "{{ ti.xcom_pull('count') }}"
      - task_id: thank_staff
        operator: EmptyOperator
    dependencies:
      - restock >> thank_staff

  - task_id: quiet
    operator: EmptyOperator

  - task_id: report
    operator: PythonOperator
    python_callable: shop.orders.report
    trigger_rule: none_failed_min_one_success

dependencies:
  - count >> choose >> [busy, quiet] >> report
