# Destroying the module leaves these, and all that they hold. It never manages the archive.
resource "google_storage_bucket" "kept" {
  for_each = toset(concat(["images", "results"], var.uploads_bucket == null ? [] : ["published", "dead-letters"]))

  project                     = var.project
  name                        = "${var.project}-${var.name}-${each.key}"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = false
  deletion_policy             = "ABANDON"
  depends_on                  = [google_project_service.api]
}

# temp is Dataflow's. build holds uploaded sources and the templates, which no worker may change.
# stream is Dataflow's for the upload job, which needs its staged files for as long as it runs.
resource "google_storage_bucket" "scratch" {
  for_each = merge({ temp = ["staging/", "tmp/"], build = ["source/"] }, { for _ in local.uploads : "stream" => ["tmp/"] })

  project                     = var.project
  name                        = "${var.project}-${var.name}-${each.key}"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true
  depends_on                  = [google_project_service.api]

  soft_delete_policy {
    retention_duration_seconds = 0
  }

  lifecycle_rule {
    action {
      type = "Delete"
    }
    condition {
      # A job that adds a worker reads its staged files again.
      age            = 7 + floor(var.max_hours / 24)
      matches_prefix = each.value
    }
  }
}

locals {
  buckets        = { for key, bucket in merge(google_storage_bucket.kept, google_storage_bucket.scratch) : key => bucket.name }
  source_buckets = setunion([split("/", var.input)[2]], var.more_source_buckets)
}
