resource "google_monitoring_notification_channel" "email" {
  for_each = var.alert_emails

  project      = var.project
  display_name = "${var.name}: ${each.key}"
  type         = "email"
  labels       = { email_address = each.key }
  depends_on   = [google_project_service.api]
}

locals {
  channels = concat([for channel in google_monitoring_notification_channel.email : channel.id], var.notification_channels)

  job_names  = "${var.name}(-gpu)?"
  job_series = "monitored_resource=\"dataflow_job\", job_name=~\"${local.job_names}\""
  job_logs   = "resource.type=\"dataflow_step\" AND resource.labels.job_name=~\"^${local.job_names}$\""

  # A log filter cannot compare a number inside a text, so this lists the percentages.
  many_failures = "dctshield finished run .* new_failure_percent=(${join("|", range(var.new_failure_percent, 101))})$"

  log_alerts = {
    # Dataflow has no metric for a job that fails before it has started.
    launch_failed = {
      title  = "a run could not be launched"
      advice = "Open the log entry. The usual causes are a release that was never built and a mistyped option."
      filter = join(" OR ", [
        "(resource.type=\"cloud_scheduler_job\" AND resource.labels.job_id=\"${var.name}\" AND severity>=ERROR)",
        "(${local.job_logs} AND log_id(\"dataflow.googleapis.com/job-message\") AND severity>=ERROR AND textPayload=~\"(?i)launch|result file|job file\")",
      ])
    }
    new_failures = {
      title  = "${var.new_failure_percent}% or more of the photos tried have newly failed"
      advice = "`dctshield status gs://${local.buckets.results}` groups the failures by cause."
      filter = "${local.job_logs} AND jsonPayload.message=~\"${local.many_failures}\""
    }
  }

  metric_alerts = merge({
    job_failed = {
      title  = "a job failed"
      advice = "The job's page in the Dataflow console gives the cause. Finished photos are kept."
      query  = "max by (job_name) (max_over_time(dataflow_googleapis_com:job_is_failed{${local.job_series}}[30m])) > 0"
    }
    # Only PromQL looks back further than 25 hours, and only at Google's own metrics, which rules
    # out a metric made from logs. A run with nothing to do raises this counter too.
    no_finished_run = {
      title  = "no run has finished in 36 hours"
      advice = "See the Cloud Scheduler job, then the latest Dataflow jobs. One that passed its wall time was cancelled."
      query  = "absent(max_over_time(dataflow_googleapis_com:job_user_counter{${local.job_series}, metric_name=\"runs_finished\"}[36h]) > 0)"
    }
    }, { for _ in local.uploads : "uploads_waiting" => {
      title  = "an upload has waited for an hour"
      advice = "The streaming job is stopped, too slow, or failing one bundle again and again; its log gives the cause. Messages are kept for a week."
      query  = "max(pubsub_googleapis_com:subscription_oldest_unacked_message_age{monitored_resource=\"pubsub_subscription\", subscription_id=\"${var.name}-uploads\"}) > 3600"
  } })
}

resource "google_monitoring_alert_policy" "log" {
  for_each = local.log_alerts

  project               = var.project
  display_name          = "${var.name}: ${each.value.title}"
  combiner              = "OR"
  notification_channels = local.channels
  depends_on            = [google_project_service.api]

  conditions {
    display_name = each.value.title
    condition_matched_log {
      filter = each.value.filter
    }
  }

  alert_strategy {
    auto_close = "43200s"
    notification_rate_limit {
      period = "3600s"
    }
  }

  documentation {
    content = each.value.advice
  }
}

resource "google_monitoring_alert_policy" "metric" {
  for_each = local.metric_alerts

  project               = var.project
  display_name          = "${var.name}: ${each.value.title}"
  combiner              = "OR"
  enabled               = !(var.paused && each.key == "no_finished_run")
  notification_channels = local.channels
  depends_on            = [google_project_service.api]

  conditions {
    display_name = each.value.title
    condition_prometheus_query_language {
      query                     = each.value.query
      evaluation_interval       = "300s"
      disable_metric_validation = true
    }
  }

  documentation {
    content = each.value.advice
  }
}
