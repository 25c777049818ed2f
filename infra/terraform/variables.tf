variable "project" {
  description = "The project's id."
  type        = string
}

variable "region" {
  description = "A region that has the GPU, and ideally the archive."
  type        = string
}

variable "input" {
  description = "The archive's bucket or prefix, or a manifest or glob of manifests, as a gs:// URL."
  type        = string

  validation {
    condition     = can(regex("^gs://[a-z0-9][-_.a-z0-9]+[a-z0-9](/|$)", var.input))
    error_message = "input must look like gs://BUCKET or gs://BUCKET/PATH."
  }
}

variable "release" {
  description = "The images' tag and the template's name. Give each build a new one."
  type        = string

  validation {
    condition     = can(regex("^\\w[\\w.-]{0,127}$", var.release))
    error_message = "release must be a Docker tag, such as v1."
  }
}

variable "alert_emails" {
  description = "Who is told of failures."
  type        = set(string)

  validation {
    condition     = length(var.alert_emails) + length(var.notification_channels) > 0
    error_message = "Alerts must reach someone: give alert_emails or notification_channels."
  }
}

variable "notification_channels" {
  description = "Existing Monitoring channels that are told as well."
  type        = list(string)
  default     = []
}

variable "name" {
  description = "Names everything. Each archive in a project needs its own."
  type        = string
  default     = "dctshield"

  validation {
    condition     = can(regex("^[a-z][-a-z0-9]{0,18}[a-z0-9]$", var.name))
    error_message = "name must be 2 to 20 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "more_source_buckets" {
  description = "Buckets besides the input's in which manifests name photos or masks."
  type        = set(string)
  default     = []
}

variable "schedule" {
  description = "When a run starts, in cron format."
  type        = string
  default     = "0 1 * * *"
}

variable "time_zone" {
  description = "The schedule's time zone."
  type        = string
  default     = "Etc/UTC"
}

variable "paused" {
  description = "Start no runs, and raise no alert for their absence."
  type        = bool
  default     = false
}

variable "gpu" {
  description = "l4 or h100."
  type        = string
  default     = "l4"

  validation {
    condition     = contains(["l4", "h100"], var.gpu)
    error_message = "gpu must be l4 or h100."
  }
}

variable "max_workers" {
  description = "The most GPUs that a run rents."
  type        = number
  default     = 4

  validation {
    condition     = var.max_workers >= 1 && floor(var.max_workers) == var.max_workers
    error_message = "max_workers must be a whole number, at least 1."
  }
}

variable "max_hours" {
  description = "A run starts no photo after this long, and leaves the rest to the next."
  type        = number
  default     = 10

  validation {
    condition     = var.max_hours > 0
    error_message = "max_hours must be above 0."
  }
}

variable "options" {
  description = "Further options of dctshield protect, such as { preset = \"strong\", max_side = 4000 }."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for name in keys(var.options) : can(regex("^[a-z_]+$", name))])
    error_message = "Write an option's name with underscores and no dashes: max_side, not --max-side."
  }

  validation {
    condition     = length(setintersection(keys(var.options), concat(keys(local.parameters), ["skip_check"]))) == 0
    error_message = "options names something that the module sets itself; use the variable for it."
  }
}

variable "new_failure_percent" {
  description = "Alert when at least this share of the photos that a run tried have newly failed."
  type        = number
  default     = 10

  validation {
    condition     = contains(range(1, 101), var.new_failure_percent)
    error_message = "new_failure_percent must be a whole number from 1 to 100."
  }
}

variable "subnetwork" {
  description = "The URL of an existing subnetwork with Private Google Access. By default one is made."
  type        = string
  default     = null
}

variable "uploads_bucket" {
  description = "A bucket of this project whose uploads examples/on_upload.py is to protect."
  type        = string
  default     = null

  validation {
    condition     = var.uploads_bucket == null || can(regex("^[a-z0-9][-_.a-z0-9]+[a-z0-9]$", var.uploads_bucket))
    error_message = "uploads_bucket must be a bucket's name, without gs://."
  }
}
