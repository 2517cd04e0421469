"""The decoding backend that keeps the whole beam loop on the device. It is plain torch, and also runs on a CPU."""
