# The scheduler may start jobs as the checker, and the checker as the worker. The worker, which
# alone opens photos, can start nothing.
resource "google_service_account" "account" {
  for_each = merge({
    builder   = "builds the images and the template"
    scheduler = "launches the template"
    checker   = "looks for work, and submits the GPU job"
    worker    = "protects photos"
  }, { for key in local.uploads : key => "protects uploads" })

  project      = var.project
  account_id   = "${var.name}-${each.key}"
  display_name = "dctshield: ${each.value}"
  depends_on   = [google_project_service.api]
}

locals {
  emails  = { for key, account in google_service_account.account : key => "${account.account_id}@${var.project}.iam.gserviceaccount.com" }
  members = { for key, email in local.emails : key => "serviceAccount:${email}" }

  project_grants = [
    ["builder", "logging.logWriter"],
    ["scheduler", "dataflow.developer"],
    ["scheduler", "compute.viewer"],
    ["checker", "dataflow.developer"],
    ["checker", "compute.viewer"],
  ]

  bucket_grants = concat([
    ["builder", "build", "objectUser"],
    ["builder", "build", "legacyBucketReader"],
    ["scheduler", "build", "objectViewer"],
    ["checker", "build", "objectViewer"],
    ["checker", "temp", "objectAdmin"],
    ["checker", "temp", "legacyBucketReader"],
    ["checker", "results", "objectUser"],
    ["checker", "images", "objectViewer"],
    ["worker", "temp", "objectAdmin"],
    ["worker", "temp", "legacyBucketReader"],
    ["worker", "results", "objectUser"],
    ["worker", "images", "objectUser"],
    ], var.uploads_bucket == null ? [] : [
    ["uploads", "stream", "objectAdmin"],
    ["uploads", "stream", "legacyBucketReader"],
    ["uploads", "published", "objectUser"],
    ["uploads", "dead-letters", "objectUser"],
  ])
}

resource "google_project_iam_member" "grant" {
  for_each = { for grant in local.project_grants : join(" ", grant) => grant }

  project = var.project
  member  = local.members[each.value[0]]
  role    = "roles/${each.value[1]}"
}

resource "google_project_iam_member" "dataflow_worker" {
  for_each = setunion(["checker", "worker"], local.uploads)

  project = var.project
  member  = local.members[each.key]
  role    = "roles/dataflow.worker"

  # The role would let it read and create objects in every bucket of the project, the archive too.
  condition {
    title      = "not-storage"
    expression = "resource.type != 'storage.googleapis.com/Bucket' && resource.type != 'storage.googleapis.com/Object'"
  }
}

resource "google_storage_bucket_iam_member" "grant" {
  for_each = { for grant in local.bucket_grants : join(" ", grant) => grant }

  bucket = local.buckets[each.value[1]]
  member = local.members[each.value[0]]
  role   = "roles/storage.${each.value[2]}"
}

resource "google_storage_bucket_iam_member" "source" {
  for_each = { for pair in setproduct(["checker", "worker"], local.source_buckets) : join(" ", pair) => pair }

  bucket = each.value[1]
  member = local.members[each.value[0]]
  role   = "roles/storage.objectViewer"
}

resource "google_artifact_registry_repository_iam_member" "grant" {
  for_each = merge({ builder = "writer", checker = "reader", worker = "reader" }, { for key in local.uploads : key => "reader" })

  project    = var.project
  location   = var.region
  repository = google_artifact_registry_repository.images.repository_id
  member     = local.members[each.key]
  role       = "roles/artifactregistry.${each.value}"
}

resource "google_service_account_iam_member" "act_as" {
  for_each = { scheduler = "checker", checker = "worker" }

  service_account_id = "projects/${var.project}/serviceAccounts/${local.emails[each.value]}"
  member             = local.members[each.key]
  role               = "roles/iam.serviceAccountUser"
}
