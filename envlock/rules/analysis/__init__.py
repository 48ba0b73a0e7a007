"""Rules share these views of builds, hardware and fixes. Nothing here yields a finding."""
