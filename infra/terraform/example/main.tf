# One archive, protected every night. Put the variables' values in terraform.tfvars.

variable "project" {
  type = string
}

variable "region" {
  type    = string
  default = "us-central1"
}

variable "input" {
  type = string
}

variable "alert_email" {
  type = string
}

variable "release" {
  type    = string
  default = "v1"
}

variable "uploads_bucket" {
  type    = string
  default = null
}

module "dctshield" {
  source = "../"

  project      = var.project
  region       = var.region
  input        = var.input
  alert_emails = [var.alert_email]
  release      = var.release

  uploads_bucket = var.uploads_bucket

  gpu         = "l4"
  max_workers = 4
  options     = { preset = "robust" }
}

output "build_command" {
  value = module.dctshield.build_command
}

output "run_command" {
  value = module.dctshield.run_command
}

output "images" {
  value = module.dctshield.images
}

output "results" {
  value = module.dctshield.results
}

output "upload_command" {
  value = module.dctshield.upload_command
}
