terraform {
  required_version = ">= 1.11"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 7.33, < 8"
    }
  }
}

resource "google_project_service" "api" {
  for_each = toset(concat([
    "artifactregistry", "cloudbuild", "cloudresourcemanager", "cloudscheduler", "compute",
    "dataflow", "iam", "logging", "monitoring", "storage",
  ], [for _ in local.uploads : "pubsub"]))

  project            = var.project
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

resource "google_artifact_registry_repository" "images" {
  project       = var.project
  location      = var.region
  repository_id = var.name
  format        = "DOCKER"
  depends_on    = [google_project_service.api]
}

locals {
  repository = "${var.region}-docker.pkg.dev/${var.project}/${google_artifact_registry_repository.images.repository_id}"
  templates  = "gs://${google_storage_bucket.scratch["build"].name}/templates"
}
