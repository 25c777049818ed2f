# What examples/on_upload.py needs. None of it is made unless `uploads_bucket` is set.
locals {
  uploads = toset(var.uploads_bucket == null ? [] : ["uploads"])
}

resource "google_pubsub_topic" "uploads" {
  for_each = local.uploads

  project    = var.project
  name       = "${var.name}-uploads"
  depends_on = [google_project_service.api]
}

# The bucket must be in this project, whose storage account then publishes its notifications.
data "google_storage_project_service_account" "uploads" {
  for_each = local.uploads

  project    = var.project
  depends_on = [google_project_service.api]
}

resource "google_pubsub_topic_iam_member" "uploads" {
  for_each = local.uploads

  project = var.project
  topic   = google_pubsub_topic.uploads[each.key].name
  member  = "serviceAccount:${data.google_storage_project_service_account.uploads[each.key].email_address}"
  role    = "roles/pubsub.publisher"
}

resource "google_pubsub_subscription" "uploads" {
  for_each = local.uploads

  project = var.project
  name    = "${var.name}-uploads"
  topic   = "projects/${var.project}/topics/${google_pubsub_topic.uploads[each.key].name}"

  # Messages wait this long for a job that is stopped or stalled.
  message_retention_duration = "604800s"
  # By default, a subscription that nobody reads is deleted after a month.
  expiration_policy {
    ttl = ""
  }
}

resource "google_storage_notification" "uploads" {
  for_each = local.uploads

  bucket         = var.uploads_bucket
  topic          = google_pubsub_subscription.uploads[each.key].topic
  payload_format = "JSON_API_V1"
  # In a bucket that keeps versions, deleting a file archives it.
  event_types = ["OBJECT_FINALIZE", "OBJECT_DELETE", "OBJECT_ARCHIVE"]
  depends_on  = [google_pubsub_topic_iam_member.uploads]
}

# Dataflow reads the subscription's settings as well as its messages.
resource "google_pubsub_subscription_iam_member" "uploads" {
  for_each = toset(var.uploads_bucket == null ? [] : ["subscriber", "viewer"])

  project      = var.project
  subscription = google_pubsub_subscription.uploads["uploads"].name
  member       = local.members["uploads"]
  role         = "roles/pubsub.${each.key}"
}

resource "google_storage_bucket_iam_member" "uploads" {
  for_each = local.uploads

  bucket = var.uploads_bucket
  member = local.members["uploads"]
  role   = "roles/storage.objectViewer"
}

output "upload_command" {
  description = "Starts the streaming job that protects uploads. Run it in the repository's root."
  value = var.uploads_bucket == null ? null : join(" ", [
    "python examples/on_upload.py",
    "--subscription=projects/${var.project}/subscriptions/${google_pubsub_subscription.uploads["uploads"].name}",
    "--public=gs://${local.buckets["published"]} --dead-letters=gs://${local.buckets["dead-letters"]} --device=cuda",
    "--runner=DataflowRunner --project=${var.project} --region=${var.region} --job_name=${var.name}-uploads",
    "--service_account_email=${local.emails["uploads"]} --subnetwork=${local.subnetwork} --no_use_public_ips",
    "--temp_location=gs://${local.buckets["stream"]}/tmp --staging_location=gs://${local.buckets["stream"]}/staging",
    "--sdk_container_image=${local.parameters.sdk_container_image} --sdk_location=container",
    "--machine_type=g2-standard-8 --disk_size_gb=100 --max_num_workers=1",
    "--experiments=no_use_multiple_sdk_containers --number_of_worker_harness_threads=8",
    "--dataflow_service_options='worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver:latest'",
  ])
}
