apiVersion: core.gardener.cloud/v1beta1
kind: ShootState
metadata:
  annotations:
    botanist.espalier.dev/checksum: 8fc060e881390eed4caf37785e8a1910
    botanist.espalier.dev/migration: d285448de45a87bd691c6bc494bd7b88
  name: orchard
  namespace: garden-demo
spec:
  extensions:
  - kind: Worker
    name: orchard
    state:
      zone: "y"
  - kind: OperatingSystemConfig
    name: cloud-config-general-f76b6-gardenlinux-original
    purpose: reconcile
    resources:
    - name: l
      resourceRef:
        apiVersion: v1
        kind: ConfigMap
        name: leases
    state:
      serial: 7
  gardener:
  - data:
      ca.key: bm90IGEgcmVhbCBrZXk=
    labels:
      managed-by: secrets-manager
      name: ca
      persist: "true"
    name: ca-1
    type: secret
  - data:
      state: H4sIAAAAAAAA/7WQy07DMBBF/8XrTPMobZqsu2HNErGY2BNiyfZEtqlAkf+dGFEWICqQ2q195lzduwiLctKOjjQbfrPkYhD9IsLEHAEUWQZgLyf0Cp7JkUeT//2Ka4krWxdnxQPl28dFWIqoMGIG0TmOGDW77E2FMDiQ+chwaEn0l6MKEdCpgV83FGY0mvxG0akM2r4YjKRgZP+LQ6xhf4vI1GqXdMEUZpLfiqf09NX9BsUdq0x9PsDQbtsWqist8tP6nxFmzyetyN8fM3xO7sty16h93dQtHKoO4U5iA8Nh38G2pnGsajWOu06su6WU3gHCUJCkegIAAA==
    name: machine-state
    type: machine-state
  - data:
      format: 1
      state: H4sIAAAAAAACA81ZSXPbuBL+Kypd3uWRIimSklylQza/chI7tmXJbxKrpkAQlDAiCQYgZTtT/u/TWLSQlmJ5OUzlEAFoNHr7PjTov9ss+ovgUrSPWn+3cVqJknD1GxV0QrigLIdhm9yVJJcDYc8Qj0lOuI1TVsWdpYvSYo7c9n9b7QXNYyn9weiBqYyUKEYl0jrznJWolGrUOIJRTkVpE1GglILOmCw7KRKlJUheSlVL98gJkiBJUDdBbuj7AxwhL3QDHMbhAPeToN9+gHNSFJFUGMsLe1FFhOekJMKmrJOhHM1IbEX3UuXqVLUvRxmRk2LOWGlZMcmYZTGO5+ClEhAFwUqtktgRGsw4eRyUCPyuxWSktjcjsjp+daKxCMKB1bzWq8yqW6POOecsoSk5M0qUlDxy7bwSlUOQvLtXo4zFSvjk/ApFKYg8mB0p0d4liKajW1R8k96VvCJm/ZIIwpck1scXlVTSdzLtUsa4iq37PyonCqp89pyFUp+hu3MWS2tCX46Xm+i5tte3fZ0KUt4yDvGaqSNocYwyClUh9/0Ae5d+eyrFwAGhtjq2Fzg2/Ou4oTpVnwELjj0I9YLKgTScYrJeDH292JWL5X2hAoKhArGOcsHZksYGCKv1lIGE3CCNBAekVRAITmuJxCwvEYVKiI3neA4jXTaQY1oC2CquRFEWh75USDOozpoWnfaU5tVdux6vQde3Xdd2lPaVaQIKOoYtlr8K96jiSqWrh+McLSGtMuEw6ehJmlWZTIkc0dyM3C1MzGRFa5/FPQA6+8CyguWATAO0NGW3pkjkub9gTScrZ7ycW0iVs/oZtacP003sRqQsIc9ajRDzdxiyo0ckl1bGK7UPKh8VL5hQNpElSitFIVI5JzMTF3WMhggwTKV1QbDnOYW0nXzcj3G5ZxtNL4f4h20t+5D+GMoNuJpkm/raCZXmdM/u75oOoVLaD9OtOjyRlWY0/77WjNB2zerUrqsW8SzUiNQY+LEbBNN99asLwhh2BZW8QpSmFnXGTP92GiQTapZZc3et/DfktF9D6Nc1zOlsDquWCeMjpCpXpadam7dfc0Mx7LQ8HQRdq43g67Ldxk5jDUCkTKpPRqvw1clJ1bIghqNfdk3J3U/dUrXyrZFlE5A7TNSQrpHoa3qNa6Xoha3GnErooVJFDG6+VCjgHtaXxD5xu05Auk4c9fsJVLbn93qJE/WdJIgjFcaGAyWFu71EWaFvRy+0XM/ygivXPXKdI8+zw74f9jxvEH5/k65mZ8IeXWg7kiYI5qS8JEn9cpNOrPPd7FX2t1Bifl5FcLt+IcpU3D1jX68ni9O/xu7p1WJ2MT5+fzE+/XWVF/OLX8fienH5+XQcjC+vJu/l2mg8/nU1djheuPnEO1ue5ZMJmRz/jCaXHy/TsXf26fP36zR+P1ncnVx4F3x0fPzlLCvOv///3VD3BSxtkt7maqvffY178aCbdM1gDTJSJLnnzt8m5Jdc/ZtSmDy6IWC5gpbno8ZC++T+0/KPLK2+ep/n2Jt9adcLq15U0uCaoZuurIlG2YhZqoisOBfW5uLeAEmKNKqWs9QQWUw23ZTRbQtUKOVScsZZVTSSVZNeWwIXkLXj7tkrLwviIMW67bHwdt/Tln1J++l+x7h/RbIiBYbRbTMCsNDyfruHfuqiA76cPiiyB9cSOnsDzvxWgNuyARuZtk7qfaPXWtT1o8DtAxOG/biHYz/uOl4QOv4gCBHy8UtYsecFPbfr9r2Xs+LBtbBNn0rC0mG3jICV9MIotLZgasXsNk8Zkpy4k2gbkN7qZhWXCtPMQhWbTPzmQVHltGxwWc3KjS22efUo1SyDuMSGn7gKh8br5o0nDzJp/DGGU6Y3+UciwKhClsDwmJR4TkQL1LQg6vJd1irnpCVr/D+ipY+vuKqXm/waAViGMcOLjSE3+bukJLwx21oN5X/lTX5JflYUms1TVoGKY8aHnSXinZRGN6D3x0jvmkpB5coQpbfoXqzHI4KHXQeGsB3q6hQYHGZcz4G5T/mScpZn4OYx9OhDqwNOdchmFkTuCB4pvatjO3vi21n9tLYFbDFXdp7kYE2aTnUoSPz+fphVaUktycw2HDCTzso8yNfCOSrnmkmePBXuZSimkgLFdtSDXF3Ez9qGkY11DbzYx2efGUFvIEqOCqtkC5Kb56D0Xfk9fdCN97+U1AISdAceJr2+N3AGcRj14gA6vTjueh72k/BlpBY6fd/rhf9OUmOczmhu9j6D0jgB1di8gA+iNE5kvWi5YwMGKXZwcQot8Sdep3wHSy4hu3Bq+sa0eAb010rZDGI1a1HRYkmy4jndGiVijfYafcl+cSgbiDlTrJdBRNS+T3e0HN4TUeOiiOamGcFl2oqpkEa2mj49h3ke4U+/xlWdAZWyimOys9Xgq8VDQHlaV/hGcMRhAi+uQTdGvQFCiYd6pBsmBP7zUOAjXz9qEsJJjom912D9yLHibuD1YzKQyk0AVlss/aapFSCBrFTS4jV4ohAF8HBznnds0kvQwMWHHssjhK0oIL0IOOM1jKGBvQGx6VrqH8J3e9z4IL56IzaQ9roY1r52PD8usoppLv+k8XUTHrXt8fMFFBGU6zfGuqlfEFJ8W/9NRL1kNDa0uzshsWx8QpGCT5a6wSzCWHY6+8vliTZv6/v2QarWz3VZL5bmlOfoUNc3JLCgutezYtP0SZ09z5k/Xxnghdxauy/M8MoJj7z+kQu9v/yYZDb8rECW8d9oVjxnGawdEMNXaN4Z0lcgdO/RGIhQrEH6W9GtG7nh2Q60I/X53doXne0/NXwr0E+JlOnDGhKjOUnTl+NiK0j1kBjAWXqWb39WxeqpXciTRFmD70bCcvcY/g/UpX7g9BwAAA==
    name: botanist
    type: botanist
  resources:
  - apiVersion: v1
    data:
      apiVersion: v1
      data:
        a: "1"
      kind: ConfigMap
      metadata:
        name: leases
    kind: ConfigMap
    name: leases
