apiVersion: v2
name: demo-extension
description: Stands in for an extension controller. Its image does nothing.
version: 0.1.0
