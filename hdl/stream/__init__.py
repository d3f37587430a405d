"""Queues, arbiters and tables that know nothing of RDMA."""
