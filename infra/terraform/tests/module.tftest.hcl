# The other files in this folder tie the module to the Python tests, which read them too.

mock_provider "google" {}

variables {
  project      = "p-test"
  region       = "us-central1"
  input        = "gs://archive/photos"
  release      = "v1"
  alert_emails = ["alerts@example.com"]
  # The Python tests run this request with a random VAE, against which no photo passes the limit.
  options = { max_ratio = "inf", steps = 4 }
}

run "deployment" {
  assert {
    condition     = jsondecode(base64decode(google_cloud_scheduler_job.nightly.http_target[0].body)) == jsondecode(file("tests/request.json"))
    error_message = "The scheduler's request differs from tests/request.json."
  }

  assert {
    condition = (
      google_cloud_scheduler_job.nightly.http_target[0].uri == "https://dataflow.googleapis.com/v1b3/projects/p-test/locations/us-central1/flexTemplates:launch"
      && google_cloud_scheduler_job.nightly.http_target[0].oauth_token[0].service_account_email == "dctshield-scheduler@p-test.iam.gserviceaccount.com"
    )
    error_message = "The scheduler must launch the template as its own account."
  }

  assert {
    condition = alltrue([
      for bucket in merge(google_storage_bucket.kept, google_storage_bucket.scratch) :
      bucket.public_access_prevention == "enforced" && bucket.uniform_bucket_level_access
    ])
    error_message = "Every bucket must be private."
  }

  assert {
    condition = alltrue([
      for url in [output.images, output.results] : anytrue([
        for bucket in google_storage_bucket.kept :
        "gs://${bucket.name}" == url && bucket.deletion_policy == "ABANDON" && !bucket.force_destroy && length(bucket.lifecycle_rule) == 0
      ])
    ]) && output.images != output.results
    error_message = "Images and results need a bucket each that neither destroy nor age empties."
  }

  assert {
    condition = alltrue([
      for url in [local.request.launchParameter.environment.tempLocation, local.request.launchParameter.environment.stagingLocation] :
      contains(one(google_storage_bucket.scratch["temp"].lifecycle_rule[0].condition).matches_prefix, "${basename(url)}/")
    ])
    error_message = "Temporary files must expire."
  }

  assert {
    condition     = google_compute_subnetwork.workers[0].private_ip_google_access
    error_message = "Machines without public addresses need Private Google Access."
  }

  assert {
    condition = toset([
      for grant in merge(google_storage_bucket_iam_member.source, google_storage_bucket_iam_member.grant) :
      grant.role if grant.bucket == "archive"
    ]) == toset(["roles/storage.objectViewer"])
    error_message = "The archive must be readable, and no more."
  }

  assert {
    condition = alltrue([
      for grant in google_project_iam_member.grant :
      contains(["roles/logging.logWriter", "roles/dataflow.developer", "roles/compute.viewer"], grant.role)
      && grant.member != local.members.worker
      ]) && alltrue([
      for grant in google_project_iam_member.dataflow_worker : strcontains(grant.condition[0].expression, "!= 'storage.googleapis.com/Object'")
    ])
    error_message = "No role on the project may reach storage, or let the worker start jobs."
  }

  assert {
    condition = {
      for name, line in jsondecode(file("tests/notices.json")) :
      name => can(regex(regex("jsonPayload.message=~\"(.*)\"$", google_monitoring_alert_policy.log["new_failures"].conditions[0].condition_matched_log[0].filter)[0], line))
      if name != "counter"
    } == { quiet = false, few = false, many = true, all = true }
    error_message = "The alert for new failures must fire from 10% up, and only then."
  }

  assert {
    condition = strcontains(
      google_monitoring_alert_policy.metric["no_finished_run"].conditions[0].condition_prometheus_query_language[0].query,
      "job_name=~\"dctshield(-gpu)?\", metric_name=\"${jsondecode(file("tests/notices.json")).counter}\"}[36h]",
    )
    error_message = "A run finished by either job must count for 36 hours."
  }

  assert {
    condition = toset([
      for name, policy in merge(google_monitoring_alert_policy.log, google_monitoring_alert_policy.metric) :
      name if length(policy.notification_channels) == 1
    ]) == toset(["job_failed", "launch_failed", "new_failures", "no_finished_run"])
    error_message = "All four alerts must reach someone."
  }
}

run "uploads" {
  variables {
    uploads_bucket = "incoming"
  }

  assert {
    condition     = output.upload_command == replace(trimspace(file("tests/upload_command.txt")), "\n", " ")
    error_message = "The upload job's command differs from tests/upload_command.txt."
  }

  assert {
    condition = toset([
      for grant in merge(google_storage_bucket_iam_member.source, google_storage_bucket_iam_member.grant, google_storage_bucket_iam_member.uploads) :
      "${trimprefix(grant.bucket, "p-test-dctshield-")} ${trimprefix(grant.role, "roles/storage.")}" if grant.member == local.members.uploads
    ]) == toset(["incoming objectViewer", "published objectUser", "dead-letters objectUser", "stream objectAdmin", "stream legacyBucketReader"])
    error_message = "The upload job must read the uploads, write its own three buckets, and reach no other."
  }

  assert {
    condition = alltrue([
      for grant in [
        google_project_iam_member.dataflow_worker["uploads"],
        google_artifact_registry_repository_iam_member.grant["uploads"],
        google_pubsub_subscription_iam_member.uploads["subscriber"],
      ] : strcontains(output.upload_command, "--service_account_email=${trimprefix(grant.member, "serviceAccount:")} ")
    ])
    error_message = "The command's account must be able to work for Dataflow, pull the image and read the messages."
  }

  assert {
    condition     = google_storage_notification.uploads["uploads"].event_types == toset(["OBJECT_FINALIZE", "OBJECT_DELETE", "OBJECT_ARCHIVE"])
    error_message = "The job must hear of deletions too."
  }

  assert {
    condition     = !contains(one(google_storage_bucket.scratch["stream"].lifecycle_rule[0].condition).matches_prefix, "staging/")
    error_message = "A streaming job's staged files must not expire."
  }
}

run "chosen" {
  command = plan

  variables {
    options             = { preset = "strong", max_side = 4000, retry_failed = true }
    more_source_buckets = ["masks"]
    subnetwork          = "regions/us-central1/subnetworks/own"
    paused              = true
  }

  assert {
    condition     = alltrue([for name, text in { preset = "strong", max_side = "4000", retry_failed = "true" } : local.request.launchParameter.parameters[name] == text])
    error_message = "Options must reach the template as text."
  }

  assert {
    condition     = google_storage_bucket_iam_member.source["worker masks"].bucket == "masks"
    error_message = "Further source buckets must be readable."
  }

  assert {
    condition     = length(google_compute_network.workers) == 0 && local.request.launchParameter.environment.subnetwork == var.subnetwork
    error_message = "A given subnetwork must be used, and none made."
  }

  assert {
    condition     = !google_monitoring_alert_policy.metric["no_finished_run"].enabled && google_monitoring_alert_policy.metric["job_failed"].enabled
    error_message = "Pausing must silence the alert for absent runs, and no other."
  }
}

run "mistakes" {
  command = plan

  variables {
    input        = "/home/photos"
    alert_emails = []
    gpu          = "t4"
  }

  expect_failures = [var.input, var.alert_emails, var.gpu]
}

run "option_that_the_module_sets" {
  command = plan

  variables {
    options = { output = "gs://archive" }
  }

  expect_failures = [var.options]
}
